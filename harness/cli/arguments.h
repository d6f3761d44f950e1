// How a command declares its arguments and its help. command_line.cpp does the parsing.
#pragma once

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

  /// Whether a value may be a path, in which a leading "~" is the home folder.
  [[nodiscard]] bool takes_paths() const;
};

/// Whether a value that may be either is a path, and not a name such as "lightning" or "python3".
bool names_path(std::string_view value);

/// Each declaration returns its Argument, for whatever else there is to set.
class Arguments {
 public:
  explicit Arguments(std::string program) : program(std::move(program)) {}

  Argument& flag(std::string name, std::string help, bool& target);
  /// May be given once, and is never empty.
  Argument& value(std::string name, std::string placeholder, std::string help, ReadValue read);
  /// The same, but it may be repeated.
  Argument& values(std::string name, std::string placeholder, std::string help, ReadValue read);
  /// Has commas between its items, and may be repeated.
  Argument& list(std::string name, std::string help, ReadValue read_item);
  /// Exactly one word.
  Argument& positional(std::string name, std::string help, std::string& target);
  /// Any number of words; at least one if it is `required`.
  Argument& positionals(std::string name, std::string help, std::vector<std::string>& target);
  /// All the words after the first "--", untouched. There must be at least one.
  Argument& rest(std::string name, std::string help, std::vector<std::string>& target);

  /// One that is declared already, so that a command can reword a shared option's help.
  Argument& at(std::string_view name);
  [[nodiscard]] const std::deque<Argument>& all() const { return all_; }

  std::string program;  ///< As the user started it.
  std::string summary;  ///< One line, for the list of commands and the top of the help.
  std::string footer;   ///< Ends the help, with its lines as they are.
  /// If set, rankcheck.toml may have a table for this command, and this gets a line that says
  /// what was taken from it.
  std::string* config_note = nullptr;

 private:
  Argument& add(Argument::Form form, std::string name, std::string placeholder, std::string help,
                ReadValue read);

  std::deque<Argument> all_;
};

/// A command line that has been parsed.
struct Invocation {
  std::string command;
  /// By the name of each Argument that it has, the values as typed. rankcheck.toml adds none.
  std::map<std::string, std::vector<std::string>> given;
};

/// It owns the values that its arguments are read into.
class Command {
 public:
  Command() = default;
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  virtual ~Command() = default;

  virtual void declare(Arguments& arguments) = 0;

  /// Returns the exit status, as `exit_status` gives it.
  virtual int run(const Invocation& invocation) = 0;
};

}  // namespace rankcheck
