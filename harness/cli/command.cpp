#include "harness/cli/command.h"

#include <algorithm>
#include <stdexcept>

namespace rankcheck {

bool Argument::takes_paths() const {
  return form == Form::positional || form == Form::positionals || placeholder == "PATH" ||
         placeholder == "DIR" || placeholder == "FILE" || placeholder == "TRAINER";
}

Argument& Command::flag(std::string option, std::string help, bool& target) {
  return add(Argument::Form::flag, std::move(option), "", std::move(help),
             [&target](const std::string&) { target = true; });
}

Argument& Command::value(std::string option, std::string placeholder, std::string help,
                         ReadValue read) {
  return add(Argument::Form::value, std::move(option), std::move(placeholder), std::move(help),
             std::move(read));
}

Argument& Command::values(std::string option, std::string placeholder, std::string help,
                          ReadValue read) {
  return add(Argument::Form::values, std::move(option), std::move(placeholder), std::move(help),
             std::move(read));
}

Argument& Command::list(std::string option, std::string help, ReadValue read_item) {
  return add(Argument::Form::list, std::move(option), "LIST", std::move(help),
             std::move(read_item));
}

Argument& Command::positional(std::string option, std::string help, std::string& target) {
  Argument& argument =
      add(Argument::Form::positional, std::move(option), " ", std::move(help), into(target));
  argument.required = true;
  return argument;
}

Argument& Command::positionals(std::string option, std::string help,
                               std::vector<std::string>& target) {
  return add(Argument::Form::positionals, std::move(option), "...", std::move(help), into(target));
}

Argument& Command::rest(std::string option, std::string help, std::vector<std::string>& target) {
  Argument& argument =
      add(Argument::Form::rest, std::move(option), "...", std::move(help), into(target));
  argument.required = true;
  return argument;
}

Argument& Command::at(std::string_view option) {
  const auto found = std::ranges::find(all_, option, &Argument::name);
  if (found == all_.end()) throw std::logic_error(std::string(option) + " is not declared");
  return *found;
}

Argument& Command::add(Argument::Form form, std::string option, std::string placeholder,
                       std::string help, ReadValue read) {
  all_.push_back({.form = form,
                  .name = std::move(option),
                  .placeholder = std::move(placeholder),
                  .help = std::move(help),
                  .read = std::move(read)});
  return all_.back();
}

Command* find_command(Commands& commands, std::string_view name) {
  const auto found = std::ranges::find(commands, name, &Command::name);
  return found == commands.end() ? nullptr : &*found;
}

}  // namespace rankcheck
