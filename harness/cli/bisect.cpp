// The arguments of `bisect`, which end in those of the command that tries each revision.
#include "harness/commands/bisect/bisect.h"

#include <fmt/format.h>

#include <iostream>

#include "harness/catalog/catalog.h"
#include "harness/cli/command_line.h"
#include "harness/cli/commands.h"
#include "harness/cli/config.h"
#include "harness/cli/options.h"
#include "harness/commands/run/trainers.h"
#include "harness/results/text.h"
#include "harness/support/has.h"
#include "harness/support/secrets.h"

namespace rankcheck {
namespace {

using bisect::BisectOptions;
using bisect::InnerCommand;
using bisect::Word;
using Form = Argument::Form;

constexpr const char* kBisectFooter = R"(Examples:
  rankcheck bisect --good v1.2 --bad HEAD -- run --trainer my_trainer.py
  rankcheck bisect --good v1.2 --bad HEAD -- watch --ranks 2 -- python train.py
  rankcheck bisect --good v1.2 --bad HEAD -- compare --against-commit v1.2 -- python train.py
  rankcheck bisect --versions accelerate --good 1.4.0 --bad 1.9.0 -- run --trainer accelerate

Exit status:
  0      it found the commit or release, which is the last line of the output
  2      bad arguments, nothing new at --bad, or other code ran than the commit's
  125    an end gives no verdict, or skips leave a range
  128+N  interrupted by signal N)";

Word::Role role_of(const Argument& option, const std::string& value) {
  using enum Word::Role;
  const bool is_path = names_scenario_file(value);
  if (option.name == "--trainer") return is_built_in_trainer(value) ? plain : trainer;
  if (option.name == "--python") return interpreter;
  if (option.name == "--against" || option.name == "--resume-with") return line;
  if (option.name == "--failed") return question;
  return option.in_config == Argument::InConfig::name_or_path && is_path ? question : plain;
}

/// Adds the defaults of the working folder's rankcheck.toml, so that no commit's own can change
/// the question.
InnerCommand spell_out(const Invocation& invocation, bool with_config) {
  Commands commands = declare_commands();
  Command& command = *find_command(commands, invocation.command);
  auto given = invocation.given;
  for (const Argument& each : command.all()) {
    Argument& argument = command.at(each.name);
    argument.verify = {};  // The build may be what makes a file.
    argument.read = [&given, name = each.name, check = each.read](const std::string& value) {
      check(value);
      given[name].push_back(value);
    };
  }
  if (with_config) apply_config(commands, invocation);
  if (const std::string& note = *command.config_note; !note.empty()) {
    std::cout << printable(process_secrets().hide(note)) << '\n';
  }

  if (invocation.command != "run" && !given.contains("COMMAND")) {
    throw UsageError(
        fmt::format("`{}` needs a command of its own, after a second '--'", invocation.command));
  }

  // The good end is the baseline, and each step has its own output folder.
  for (const char* name : {"--baseline", "--out", kNoConfig}) given.erase(name);
  InnerCommand inner{invocation.command, {}};
  for (const auto& [name, values] : given) {
    const Argument& argument = command.at(name);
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

/// Checks the inner command, and takes its --out.
void read_inner_command(BisectOptions& options, const Invocation& own) {
  for (const char* option : {"--repo", "--build", "--build-timeout"}) {
    if (options.package && own.given.contains(option)) {
      throw UsageError(fmt::format("{} is for commits, and --versions for releases", option));
    }
  }
  if (!has(name_list("run", "watch", "compare"), options.words.front())) {
    throw UsageError(fmt::format("expected `run`, `watch` or `compare` after '--', found '{}'",
                                 options.words.front()));
  }
  const Invocation inner = check_arguments(options.words);
  for (const char* option : {"--list", "--write-known"}) {
    if (inner.given.contains(option))
      throw UsageError(fmt::format("{} has no use in a bisection", option));
  }
  if (const auto out = inner.given.find("--out"); out != inner.given.end()) {
    if (options.out) throw UsageError("--out is given twice");
    options.out = out->second.front();
  }
  options.no_config = inner.given.contains(kNoConfig);
  options.spell_out = [inner](bool with_config) { return spell_out(inner, with_config); };
}

}  // namespace

void declare_bisect(Command& command) {
  auto& options = command.make_options<BisectOptions>();
  command.summary = "Find the commit that broke training";
  command.footer = kBisectFooter;
  command.value("--good", "REV", "A commit without the failure", into(options.good)).required =
      true;
  command.value("--bad", "REV", "A later commit that has it", into(options.bad)).required = true;
  command.value("--repo", "DIR",
                "The repository, or a folder in it. Commands run in that folder of a temporary "
                "worktree (default: the current one)",
                into(options.repo));
  command.value("--build", "COMMAND",
                "A shell command that builds each commit. If it fails, the commit is skipped",
                into(options.build));
  command.value(
      "--build-timeout", "SECONDS",
      fmt::format("The time limit for each build (default: {:g})", options.build_limit.count()),
      [&](const std::string& text) { options.build_limit = parse_timeout(text); });
  command.value("--versions", "PACKAGE",
                "Search this Python package's releases; --good and --bad are then versions",
                into(options.package));
  command.value("--out", "DIR",
                fmt::format("The folder for each step's logs and results (default: {})",
                            BisectOptions::kDefaultOut),
                into(options.out));
  command.rest("COMMAND", "`run`, `watch` or `compare`, and its arguments", options.words);
  command.complete = [&](const Invocation& invocation) { read_inner_command(options, invocation); };
  command.run = [&] { return bisect::find_first_bad(options); };
}

}  // namespace rankcheck
