#include "harness/cli/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rankcheck/version.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "harness/cli/commands.h"
#include "harness/cli/config.h"
#include "harness/commands/exit_status.h"
#include "harness/commands/options.h"
#include "harness/support/choices.h"
#include "harness/support/has.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

using Form = Argument::Form;

constexpr const char* kAbout =
    "Checks that training code is still correct on several ranks, and finds where it goes wrong.";

constexpr const char* kExamples = R"(Examples:
  rankcheck watch --ranks 2 -- python train.py
  rankcheck compare --ranks 2 -- python train.py
  rankcheck exec --gpus 2 -- pytest tests
  rankcheck run --trainer my_adapter.py
  rankcheck validate --expect-gpus 8

`rankcheck COMMAND --help` lists a command's options.)";

void read_word(const Argument& argument, const std::string& word) {
  try {
    if (word.empty()) throw UsageError("the value is empty");
    if (argument.form != Form::list) return argument.read(word);
    for (const std::string& item : split_list(word)) argument.read(item);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", argument.name, error.what()));
  }
}

bool accepts(const Argument& argument, const std::string& word) try {
  read_word(argument, word);
  return true;
} catch (const UsageError&) {
  return false;
}

/// In `--ranks 2 4`, the 4 would be taken for a scenario, or for nothing at all.
void refuse_spaced_lists(const Command& command, const std::vector<std::string>& words) {
  const auto item = [](const std::string& word) {
    return word.substr(0, word.find_last_not_of(',') + 1);
  };
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string name = word->substr(0, word->find('='));
    const auto option = std::ranges::find(command.all(), name, &Argument::name);
    // Any word may be a variant's name, and so that of the scenario which follows.
    if (option == command.all().end() || option->form != Form::list || name == "--variant") {
      continue;
    }
    std::vector<std::string> items;
    if (name != *word) items.push_back(item(word->substr(name.size() + 1)));
    for (auto next = word + 1; next != words.end() && accepts(*option, item(*next)); ++next) {
      items.push_back(item(*next));
    }
    if (items.size() < 2) continue;
    throw UsageError(fmt::format("{0}: put commas between the values, and no spaces: {0} {1}", name,
                                 fmt::join(items, ",")));
  }
}

const Argument* rest_of(const Command& command) {
  const auto found = std::ranges::find(command.all(), Form::rest, &Argument::form);
  return found == command.all().end() ? nullptr : &*found;
}

std::optional<fs::path> named_output(const std::vector<std::string>& options) {
  constexpr std::string_view kJoined = "--out=";
  std::optional<fs::path> out;
  for (auto word = options.begin(); word != options.end(); ++word) {
    if (word->starts_with(kJoined)) out = expand_home(word->substr(kJoined.size()));
    if (*word == "--out" && word + 1 != options.end()) out = expand_home(word[1]);
  }
  return out;
}

/// All the commands, and one reading of a command line.
class Parser {
 public:
  explicit Parser(const std::string& program) : commands_(declare_commands(program)) {
    app_.get_help_ptr()->group(Argument().heading);
    app_.set_version_flag("--version", std::string("rankcheck ") + kVersion)
        ->group(Argument().heading);
    app_.require_subcommand(1);
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    for (const Command& command : commands_) {
      CLI::App& app = *app_.add_subcommand(command.name, command.summary)->group("Commands");
      app.get_help_ptr()->group(Argument().heading);
      for (const Argument& argument : command.all()) add(app, argument);
    }
  }

  /// Returns the help or the version, if that is what the words ask for.
  std::optional<std::string> parse(std::vector<std::string> words) {
    if (!words.empty()) command_ = find_command(commands_, words.front());
    const Argument* rest = command_ == nullptr ? nullptr : rest_of(*command_);
    if (const auto mark = std::ranges::find(words, "--"); rest != nullptr && mark != words.end()) {
      invocation_.given[rest->name].assign(mark + 1, words.end());
      words.erase(mark, words.end());
    }
    if (command_ != nullptr) refuse_spaced_lists(*command_, words);
    try {
      std::ranges::reverse(words);  // As CLI11 takes them.
      app_.parse(words);
    } catch (const CLI::CallForHelp&) {
      return help();
    } catch (const CLI::CallForVersion&) {
      return app_.version() + "\n";
    } catch (const CLI::ParseError& error) {
      refuse(error, rest);
    }
    invocation_.command = app_.get_subcommands().front()->get_name();
    command_ = find_command(commands_, invocation_.command);
    if (rest != nullptr) {
      std::ranges::for_each(invocation_.given[rest->name], rest->read);
      if (invocation_.given[rest->name].empty()) invocation_.given.erase(rest->name);
    }
    return std::nullopt;
  }

  /// Adds what the command line leaves to rankcheck.toml, or to an earlier run.
  void complete() {
    const std::set<std::string> configured = apply_config(commands_, invocation_);
    const Argument* rest = rest_of(*command_);
    if (rest != nullptr && rest->required && !invocation_.given.contains(rest->name) &&
        !configured.contains(rest->name)) {
      refuse_rest(*rest);
    }
    if (command_->complete) command_->complete(invocation_);
  }

  [[nodiscard]] const Invocation& invocation() const { return invocation_; }
  int run() { return command_->run(); }

  /// `words` and rankcheck.toml may be wrong in any way, so this finds the output folder by itself.
  void withdraw_verdict(const std::vector<std::string>& words, const std::string& reason) const {
    const std::vector options(words.begin(), std::ranges::find(words, "--"));
    if (options.empty() || has(options, "--list")) return;
    std::optional<fs::path> out = named_output(options);
    if (options.front() == "report") {
      if (out) withdraw_reports_in(*out);
      return;
    }
    // A misspelt command may be one that only reads, so it counts only if it has an --out.
    if (command_ != nullptr) {
      if (command_->config_note == nullptr) return;  // It has no cases, and so no verdict.
      if (!out && !has(options, kNoConfig)) out = configured_output(command_->name);
      if (!out) out = SharedOptions().out;
    }
    if (out) withdraw_verdict_in(*out, reason);
  }

 private:
  void add(CLI::App& app, const Argument& argument) {
    const auto read = [this, &argument](CLI::results_t words) {
      if (argument.takes_paths()) std::ranges::transform(words, words.begin(), expand_home);
      invocation_.given[argument.name] = words;
      for (const std::string& word : words) read_word(argument, word);
      return true;
    };
    if (argument.form == Form::rest) return;
    if (argument.form == Form::flag) {
      app.add_flag_callback(
             argument.name, [read] { read({"true"}); }, argument.help)
          ->group(argument.heading);
      return;
    }
    CLI::Option* option = app.add_option(argument.name, read, argument.help);
    option->option_text(argument.placeholder)->required(argument.required);
    if (option->nonpositional()) option->group(argument.heading);
    if (argument.form == Form::values || argument.form == Form::list) option->take_all();
    if (argument.form == Form::positionals) option->expected(1, -1)->allow_extra_args()->take_all();
  }

  /// The footer is not CLI11's, which it would refill, losing the columns.
  [[nodiscard]] std::string help() {
    std::string text = app_.help();
    if (app_.get_subcommands().empty()) return fmt::format("{}\n{}\n", text, kExamples);
    const Command& command = *find_command(commands_, app_.get_subcommands()[0]->get_name());
    if (const Argument* rest = rest_of(command)) {
      constexpr std::string_view kUsageEnd = "[OPTIONS]";
      if (const std::size_t at = text.find(kUsageEnd); at != std::string::npos) {
        text.insert(
            at + kUsageEnd.size(),
            fmt::format(fmt::runtime(rest->required ? " -- {}..." : " [-- {}...]"), rest->name));
      }
      text += fmt::format("\n{}: {}\n", rest->name, rest->help);
    }
    return command.footer.empty() ? text : fmt::format("{}\n{}\n", text, command.footer);
  }

  [[noreturn]] void refuse_rest(const Argument& rest) const {
    throw UsageError(fmt::format("{0} is required, after '--': rankcheck {1} [OPTIONS] -- {0}...",
                                 rest.name, app_.get_subcommands().front()->get_name()));
  }

  /// CLI11's own message for a word that it does not know lists no choices.
  [[noreturn]] void refuse(const CLI::ParseError& error, const Argument* rest) const {
    const CLI::App& command = app_.get_subcommands().empty() ? app_ : *app_.get_subcommands()[0];
    const std::vector<std::string> extra = command.remaining();
    std::vector<std::string> choices;
    if (!extra.empty() && extra.front().starts_with('-')) {
      for (const CLI::Option* option : command.get_options()) {
        if (option->nonpositional()) choices.push_back(option->get_name());
      }
      throw UsageError(
          unknown_name("option", extra.front().substr(0, extra.front().find('=')), choices));
    }
    if (!extra.empty() && rest != nullptr && !invocation_.given.contains(rest->name)) {
      refuse_rest(*rest);
    }
    if (&command != &app_) {
      throw UsageError(
          fmt::format("{}; see `rankcheck {} --help`", error.what(), command.get_name()));
    }
    for (const CLI::App* each : app_.get_subcommands({})) choices.push_back(each->get_name());
    if (!extra.empty()) throw UsageError(unknown_name("command", extra.front(), choices));
    throw UsageError(
        fmt::format("name a command: {}; see `rankcheck --help`", fmt::join(choices, ", ")));
  }

  Commands commands_;
  const Command* command_ = nullptr;  ///< The one that the words name.
  Invocation invocation_;
  CLI::App app_{kAbout, "rankcheck"};
};

}  // namespace

int run_command_line(int argc, const char* const* argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  Parser parser(argv[0]);
  std::optional<std::string> answer;
  int status = exit_status([&] {
    answer = parser.parse(words);
    if (answer) {
      std::cout << *answer;
    } else {
      parser.complete();
    }
    return Conclusion::passed;
  });
  if (status == 0 && !answer) status = parser.run();
  if (status != kBadInputStatus) return status;
  // Under a launcher, the other ranks only pass on the status of the one that was refused.
  if (!last_refusal().empty()) parser.withdraw_verdict(words, std::string(last_refusal()));
  if (!is_under_git_bisect()) return status;
  print_error("`git bisect run` would take this for a bad commit, so the status is 125, a skip");
  return kNoVerdictStatus;
}

Invocation check_arguments(const std::vector<std::string>& words) {
  Parser parser("rankcheck");
  if (parser.parse(words)) throw UsageError("--help and --version run nothing");
  return parser.invocation();
}

}  // namespace rankcheck
