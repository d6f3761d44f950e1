#include "harness/cli/arguments.h"

#include <algorithm>
#include <stdexcept>

namespace rankcheck {
namespace {

using Form = Argument::Form;

ReadValue append_to(std::vector<std::string>& target) {
  return [&target](const std::string& word) { target.push_back(word); };
}

}  // namespace

bool Argument::takes_paths() const {
  return form == Form::positional || form == Form::positionals || placeholder == "PATH" ||
         placeholder == "DIR" || placeholder == "FILE" || placeholder == "TRAINER";
}

bool names_path(std::string_view value) {
  return value.find('/') != std::string_view::npos || value.ends_with(".toml") ||
         value.ends_with(".py");
}

Argument& Arguments::flag(std::string name, std::string help, bool& target) {
  return add(Form::flag, std::move(name), "", std::move(help),
             [&target](const std::string&) { target = true; });
}

Argument& Arguments::value(std::string name, std::string placeholder, std::string help,
                           ReadValue read) {
  return add(Form::value, std::move(name), std::move(placeholder), std::move(help),
             std::move(read));
}

Argument& Arguments::values(std::string name, std::string placeholder, std::string help,
                            ReadValue read) {
  return add(Form::values, std::move(name), std::move(placeholder), std::move(help),
             std::move(read));
}

Argument& Arguments::list(std::string name, std::string help, ReadValue read_item) {
  return add(Form::list, std::move(name), "LIST", std::move(help), std::move(read_item));
}

Argument& Arguments::positional(std::string name, std::string help, std::string& target) {
  Argument& argument = add(Form::positional, std::move(name), " ", std::move(help),
                           [&target](const std::string& word) { target = word; });
  argument.required = true;
  return argument;
}

Argument& Arguments::positionals(std::string name, std::string help,
                                 std::vector<std::string>& target) {
  return add(Form::positionals, std::move(name), "...", std::move(help), append_to(target));
}

Argument& Arguments::rest(std::string name, std::string help, std::vector<std::string>& target) {
  Argument& argument = add(Form::rest, std::move(name), "...", std::move(help), append_to(target));
  argument.in_config = Argument::InConfig::refused;
  return argument;
}

Argument& Arguments::at(std::string_view name) {
  const auto found = std::ranges::find(all_, name, &Argument::name);
  if (found == all_.end()) throw std::logic_error(std::string(name) + " is not declared");
  return *found;
}

Argument& Arguments::add(Form form, std::string name, std::string placeholder, std::string help,
                         ReadValue read) {
  all_.push_back({.form = form,
                  .name = std::move(name),
                  .placeholder = std::move(placeholder),
                  .help = std::move(help),
                  .read = std::move(read)});
  return all_.back();
}

}  // namespace rankcheck
