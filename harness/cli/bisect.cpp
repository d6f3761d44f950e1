#include <fmt/format.h>

#include <iostream>
#include <optional>

#include "harness/cli/command_line.h"
#include "harness/cli/commands.h"
#include "harness/cli/config.h"
#include "harness/cli/options.h"
#include "harness/cli/trainers.h"
#include "harness/commands/bisect/bisection.h"
#include "harness/commands/bisect/commits.h"
#include "harness/commands/bisect/releases.h"
#include "harness/results/text.h"
#include "harness/support/interrupt.h"

namespace rankcheck {
namespace {

using bisect::InnerCommand;
using bisect::Word;
using Form = Argument::Form;

constexpr const char* kDefaultOut = "rankcheck-bisect";
constexpr Seconds kDefaultBuildLimit{3600};

constexpr const char* kBisectFooter = R"(Examples:
  rankcheck bisect --good v1.2 --bad HEAD -- run --trainer my_trainer.py
  rankcheck bisect --good v1.2 --bad HEAD -- watch --ranks 2 -- python train.py
  rankcheck bisect --versions accelerate --good 1.4.0 --bad 1.9.0 -- run --trainer accelerate

Exit status:
  0      it found the commit or release, which is the last line of the output
  2      bad arguments, nothing new at --bad, or other code ran than the commit's
  125    an end gives no verdict, or skips leave a range
  128+N  interrupted by signal N)";

class WorkingFolder {
 public:
  explicit WorkingFolder(const fs::path& folder) { fs::current_path(folder); }
  WorkingFolder(const WorkingFolder&) = delete;
  WorkingFolder& operator=(const WorkingFolder&) = delete;
  ~WorkingFolder() {
    std::error_code ignored;
    fs::current_path(before_, ignored);
  }

 private:
  fs::path before_ = fs::current_path();
};

Word::Role role_of(const Argument& option, const std::string& value) {
  using enum Word::Role;
  const bool is_path = value.find('/') != std::string::npos || value.ends_with(".toml");
  if (option.name == "--trainer") return is_built_in_trainer(value) ? plain : trainer;
  if (option.name == "--python") return interpreter;
  if (option.name == "--failed") return question;
  return option.in_config == Argument::InConfig::name_or_path && is_path ? question : plain;
}

/// Adds the defaults of the working folder's rankcheck.toml, so that no commit's own can change
/// the question.
InnerCommand spell_out(const Invocation& invocation) {
  const auto commands = all_commands();
  std::map<std::string, Arguments> declared;
  std::map<std::string, const Arguments*> tables;
  for (const auto& [name, command] : commands) {
    Arguments& arguments = declared.emplace(name, Arguments("rankcheck")).first->second;
    command->declare(arguments);
    tables[name] = &arguments;
  }

  auto given = invocation.given;
  Arguments& arguments = declared.at(invocation.command);
  for (const Argument& each : arguments.all()) {
    Argument& argument = arguments.at(each.name);
    argument.verify = {};  // The build may be what makes a file.
    argument.read = [&given, name = each.name, check = each.read](const std::string& value) {
      check(value);
      given[name].push_back(value);
    };
  }
  apply_config(tables, invocation);
  if (const std::string& note = *arguments.config_note; !note.empty()) {
    std::cout << printable(note) << '\n';
  }

  // The good end is the baseline, and each step has its own output folder.
  for (const char* name : {"--baseline", "--out", kNoConfig}) given.erase(name);
  InnerCommand inner{invocation.command, {}};
  for (const auto& [name, values] : given) {
    const Argument& argument = arguments.at(name);
    for (const std::string& value : values) {
      if (argument.form == Form::rest) {
        inner.watched.push_back({value, Word::Role::argument});
        continue;
      }
      std::vector<Word>& words = inner.options[name];
      if (name.starts_with("--")) words.push_back({name});
      if (argument.form != Form::flag) words.push_back({value, role_of(argument, value)});
    }
  }
  return inner;
}

/// The interpreter that the trainer, or the watched command, runs in.
std::string interpreter_of(const InnerCommand& inner) {
  if (inner.options.contains("--python")) return inner.options.at("--python").back().text;
  if (inner.watched.empty()) {
    return choose_trainer("torch-ddp", /*with_faults=*/false).command.argv.front();
  }
  // A launcher, such as torchrun, is installed beside its interpreter.
  const fs::path program = inner.watched.front().text;
  if (program.filename().string().starts_with("python")) return program;
  const fs::path beside = program.parent_path() / "python3";
  return fs::exists(beside) ? beside : "python3";
}

class BisectCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    const auto into = [](auto& target) {
      return [&target](const std::string& text) { target = text; };
    };
    arguments.summary = "Find the commit that broke training";
    arguments.footer = kBisectFooter;
    arguments.value("--good", "REV", "A commit without the failure", into(good_)).required = true;
    arguments.value("--bad", "REV", "A later commit that has it", into(bad_)).required = true;
    arguments.value("--repo", "DIR",
                    "The repository, or a folder in it. Commands run in that folder of a temporary "
                    "worktree (default: the current one)",
                    into(repo_));
    arguments.value("--build", "COMMAND", "Run by sh on each commit, which is skipped if it fails",
                    into(build_));
    arguments.value("--build-timeout", "SECONDS",
                    fmt::format("For each build (default: {:g})", kDefaultBuildLimit.count()),
                    [&](const std::string& text) { build_limit_ = parse_timeout(text); });
    arguments.value("--versions", "PACKAGE",
                    "Search this Python package's releases; --good and --bad are then versions",
                    into(package_));
    arguments.value("--out", "DIR",
                    fmt::format("Gets each step's logs and results (default: {})", kDefaultOut),
                    into(out_));
    arguments.rest("COMMAND", "`run` or `watch`, and its arguments", words_);
  }

  int run(const Invocation& invocation) override {
    return exit_status([&] {
      const Invocation inner = check(invocation);
      catch_interruptions();
      const bool found = package_ ? search_releases(inner) : search_commits(inner);
      return found ? Conclusion::passed : Conclusion::no_verdict;
    });
  }

 private:
  /// Returns the inner command, and takes its --out.
  Invocation check(const Invocation& own) {
    for (const char* option : {"--repo", "--build", "--build-timeout"}) {
      if (package_ && own.given.contains(option)) {
        throw UsageError(fmt::format("{} is for commits, and --versions for releases", option));
      }
    }
    if (words_.front() != "run" && words_.front() != "watch") {
      throw UsageError(
          fmt::format("expected `run` or `watch` after '--', found '{}'", words_.front()));
    }
    Invocation inner = check_arguments(words_);
    for (const char* option : {"--list", "--write-known"}) {
      if (inner.given.contains(option))
        throw UsageError(fmt::format("{} has no use in a bisection", option));
    }
    if (const auto out = inner.given.find("--out"); out != inner.given.end()) {
      if (out_) throw UsageError("--out is given twice");
      out_ = out->second.front();
    }
    return inner;
  }

  [[nodiscard]] bool search_commits(const Invocation& inner) const {
    const auto repository = bisect::Repository::find(repo_);
    bisect::Commits commits(
        repository, good_, bad_,
        build_ ? std::optional(bisect::Build{*build_, build_limit_}) : std::nullopt);
    // With the checkout's rankcheck.toml, or else the bad end's.
    const auto command = [&] {
      if (repository.checkout) {
        const WorkingFolder checkout(*repository.checkout / repository.start);
        if (find_config()) return spell_out(inner);
      }
      if (const WorkingFolder bad_end(commits.check_out(commits.ends().bad)); find_config())
        return spell_out(inner);
      if (const std::optional<fs::path> unused = find_config();
          unused && !inner.given.contains(kNoConfig)) {
        print_error(
            fmt::format("warning: {} is not that of --repo, and is not used", unused->string()));
      }
      Invocation bare = inner;
      bare.given[kNoConfig] = {"true"};
      return spell_out(bare);
    };
    return bisect::run_bisection(commits, command(), out_.value_or(kDefaultOut), std::cout);
  }

  [[nodiscard]] bool search_releases(const Invocation& inner) const {
    const InnerCommand command = spell_out(inner);
    bisect::Releases releases(interpreter_of(command), *package_, good_, bad_);
    return bisect::run_bisection(releases, command, out_.value_or(kDefaultOut), std::cout);
  }

  std::string good_;
  std::string bad_;
  std::optional<fs::path> repo_;
  std::optional<std::string> build_;
  Seconds build_limit_ = kDefaultBuildLimit;
  std::optional<std::string> package_;
  std::optional<fs::path> out_;
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<Command> make_bisect_command() { return std::make_unique<BisectCommand>(); }

}  // namespace rankcheck
