// How a command declares its arguments and its help. command_line.cpp does the parsing.
#pragma once

#include <any>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rankcheck {

/// Gets one value. It may throw a UsageError that says what would be right, to which the parser
/// adds the option's name. It only stores: `check_arguments` calls it too.
using ReadValue = std::function<void(const std::string&)>;

ReadValue into(auto& target) {
  return [&target](const std::string& word) { target = word; };
}

template <class Item>
ReadValue into(std::vector<Item>& target) {
  return [&target](const std::string& word) { target.emplace_back(word); };
}

struct Argument {
  enum class Form : std::uint8_t { flag, value, values, list, positional, positionals, rest };

  /// What a value means in rankcheck.toml, where a path starts at the file's folder.
  enum class InConfig : std::uint8_t { text, path, name_or_path, refused };

  Form form = Form::value;
  std::string name;  ///< Such as "--ranks" or "SCENARIO".
  std::string placeholder;
  std::string help;
  ReadValue read;
  bool required = false;
  std::string heading = "Options";
  InConfig in_config = InConfig::text;
  /// Tries a value from rankcheck.toml that the command would refuse only later, without its line.
  ReadValue verify = {};
  /// A command takes one of the arguments that have this, so a typed one displaces the file's.
  bool is_exclusive = false;

  /// Whether a value may be a path, in which a leading "~" is the home folder.
  [[nodiscard]] bool takes_paths() const;
};

/// A command line that has been parsed.
struct Invocation {
  std::string command;
  /// By the name of each Argument that it has, the values as typed. rankcheck.toml adds none.
  std::map<std::string, std::vector<std::string>> given;
};

/// Each declaration of an argument returns its Argument, for whatever else there is to set.
class Command {
 public:
  Command(std::string name, std::string program)
      : name(std::move(name)), program(std::move(program)) {}
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;

  /// What the arguments are read into. It lives as long as the command.
  template <class Options>
  Options& make_options() {
    return options_.emplace<Options>();
  }

  Argument& flag(std::string option, std::string help, bool& target);
  /// May be given once, and is never empty.
  Argument& value(std::string option, std::string placeholder, std::string help, ReadValue read);
  /// The same, but it may be repeated.
  Argument& values(std::string option, std::string placeholder, std::string help, ReadValue read);
  /// Has commas between its items, and may be repeated.
  Argument& list(std::string option, std::string help, ReadValue read_item);
  /// Exactly one word.
  Argument& positional(std::string option, std::string help, std::string& target);
  /// Any number of words; at least one if it is `required`.
  Argument& positionals(std::string option, std::string help, std::vector<std::string>& target);
  /// All the words after the first "--", untouched. It is `required`, but rankcheck.toml may give
  /// it.
  Argument& rest(std::string option, std::string help, std::vector<std::string>& target);

  /// One that is declared already, so that a command can reword a shared option's help.
  Argument& at(std::string_view option);
  [[nodiscard]] const std::deque<Argument>& all() const { return all_; }

  std::string name;
  std::string program;  ///< As the user started it.
  std::string summary;  ///< One line, for the list of commands and the top of the help.
  std::string footer;   ///< Ends the help, with its lines as they are.
  /// If set, rankcheck.toml may have a table for this command, and this gets a line that says
  /// what was taken from it.
  std::string* config_note = nullptr;

  /// If set, it is called once all arguments are read, for those that depend on each other.
  std::function<void(const Invocation&)> complete;
  /// Calls the command's function in commands/, and returns the exit status.
  std::function<int()> run;

 private:
  Argument& add(Argument::Form form, std::string option, std::string placeholder, std::string help,
                ReadValue read);

  std::deque<Argument> all_;
  std::any options_;
};

/// In the order of the help.
using Commands = std::deque<Command>;

/// Null if there is none.
Command* find_command(Commands& commands, std::string_view name);

}  // namespace rankcheck
