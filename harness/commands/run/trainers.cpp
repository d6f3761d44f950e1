#include "harness/commands/run/trainers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "harness/support/choices.h"
#include "harness/support/errors.h"
#include "harness/support/has.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

/// All but the first are files in python/rankcheck/trainers.
constexpr auto kBuiltInTrainers =
    name_list(kReferenceTrainer, "torch-ddp", "torch-dp", "torch-fsdp2", "torch-parallel",
              "lightning", "accelerate", "transformers");

/// A link keeps its name, by which an executable may know what to do, and an interpreter its
/// environment.
fs::path usable_file(const char* option, const std::string& name, bool must_execute) {
  std::error_code error;
  const fs::file_status status = fs::status(name, error);
  if (error) throw UsageError(fmt::format("{}: cannot use {}: {}", option, name, error.message()));
  if (!fs::is_regular_file(status) || ::access(name.c_str(), must_execute ? X_OK : R_OK) != 0) {
    throw UsageError(fmt::format("{}: {} is not {} file", option, name,
                                 must_execute ? "an executable" : "a readable"));
  }
  return fs::canonical(fs::absolute(name).parent_path()) / fs::path(name).filename();
}

bool is_bare(const std::string& name) { return name.find('/') == std::string::npos; }

TrainerCommand command_of(const std::string& name, bool with_faults) {
  using Kind = TrainerCommand::Kind;
  if (name == kReferenceTrainer) {
    return {Kind::own_program,
            {with_faults ? "rankcheck-faults" : "rankcheck-reference"},
            TorchPart::reference};
  }
  if (with_faults && (is_built_in_trainer(name) || name.ends_with(".py"))) refuse_fault_in(name);
  if (is_built_in_trainer(name)) return {Kind::python, {"--built-in", name}};
  if (name.ends_with(".py")) {
    refuse_utf16(name);
    return {Kind::python, {usable_file("--trainer", name, false)}};
  }
  if (std::error_code error; is_bare(name) && !fs::exists(name, error)) {
    throw UsageError(fmt::format("--trainer: {}, or the path of a .py file or an executable",
                                 unknown_name("trainer", name, kBuiltInTrainers)));
  }
  return {Kind::executable, {usable_file("--trainer", name, true)}};
}

}  // namespace

std::string usable_python(const std::string& python) {
  return is_bare(python) ? python : usable_file("--python", python, true).string();
}

TrainerChoice choose_trainer(const std::string& name, bool with_faults, const NamedPython& python) {
  TrainerChoice choice{.command = command_of(name, with_faults),
                       .options = {},
                       .is_users = !is_built_in_trainer(name)};
  if (name != kReferenceTrainer) choice.options = {"--trainer", choice.command.argv.back()};
  if (python) {
    choice.command.python = usable_python(*python);
    choice.options.insert(choice.options.end(), {"--python", usable_python(*python)});
  }
  return choice;
}

void refuse_fault_in(const std::string& trainer) {
  throw UsageError(fmt::format(
      "--fault breaks the reference trainer on purpose, and cannot be put into the trainer {}; "
      "leave --fault out, or give `--trainer reference`",
      trainer));
}

bool is_built_in_trainer(const std::string& name) { return has(kBuiltInTrainers, name); }

std::string trainer_help() {
  return fmt::format(
      "One of {}; a .py file with train(session); or an executable whose main calls "
      "rankcheck::serve (default: {})",
      fmt::join(kBuiltInTrainers, ", "), kReferenceTrainer);
}

}  // namespace rankcheck
