// A TOML file read strictly: whatever is not as expected is a UsageError with the file, the line,
// the key and what would be right. It keeps toml++, which is slow to compile, to one source file.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "harness/support/choices.h"
#include "harness/support/files.h"
#include "harness/support/names.h"

namespace rankcheck {

/// Where a value stands in a file.
struct KeyPlace {
  std::string file;
  int line = 1;
  std::string key;  ///< Dotted, from the top of the file; empty for the file as a whole.

  [[noreturn]] void refuse(std::string_view problem) const;
};

class TomlValue {
 public:
  enum class Presence : std::uint8_t { optional, required };

  /// A key that a table may have, and what to do with its value.
  struct Field {
    std::string_view key;
    std::function<void(const TomlValue&)> read;
    Presence presence = Presence::optional;
  };

  static TomlValue load(const fs::path& file, std::size_t max_bytes);
  /// `file` is for the messages.
  static TomlValue parse(std::string_view text, const std::string& file);

  [[nodiscard]] const KeyPlace& place() const { return place_; }
  /// The last part of the key.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[noreturn]] void refuse(std::string_view problem) const { place_.refuse(problem); }
  /// Refuses the value with "expected `what`, found ...".
  [[noreturn]] void expected(std::string_view what) const;

  [[nodiscard]] bool is_text() const { return type_ == Type::text; }
  [[nodiscard]] bool is_table() const { return type_ == Type::table; }
  [[nodiscard]] bool is_list() const { return type_ == Type::list; }

  [[nodiscard]] bool boolean() const;
  [[nodiscard]] int integer(int lowest, int highest) const;
  /// Finite. An integer will do.
  [[nodiscard]] double number() const;
  /// Not blank, and without the white space around it.
  [[nodiscard]] std::string text() const;
  /// As `text`, with no line break.
  [[nodiscard]] std::string line() const;
  /// Not empty. `of` says what it should hold.
  [[nodiscard]] const std::vector<TomlValue>& list(std::string_view of) const;
  /// The same, but one value needs no brackets, and a string may have commas between several.
  [[nodiscard]] std::vector<TomlValue> items(std::string_view of) const;
  /// A table's values, in the file's order.
  [[nodiscard]] const std::vector<TomlValue>& entries() const;
  [[nodiscard]] const TomlValue* find(std::string_view key) const;

  /// Reads a table that has these keys and no others, in the order given here. The message
  /// for another key says which table has it, if one does.
  void read(std::initializer_list<Field> fields) const;

  /// The text, which is one of `choices`. `what` names the kind of thing that they are.
  [[nodiscard]] std::string one_of(std::string_view what,
                                   const std::vector<std::string_view>& choices) const;

  template <NamedEnum Enum>
  [[nodiscard]] Enum choice() const {
    const auto& names = Names<Enum>::names;
    return *from_name<Enum>(one_of(name_, {names.begin(), names.end()}));
  }

 private:
  enum class Type : std::uint8_t { boolean, integer, number, text, date, list, table };
  struct Builder;
  struct Search;

  [[nodiscard]] bool is_whole_float() const;
  void find_homes(std::initializer_list<Field> fields, Search& search) const;

  KeyPlace place_;
  std::string name_;
  Type type_ = Type::table;
  std::variant<bool, std::int64_t, double, std::string> scalar_;
  std::vector<TomlValue> children_;
  Search* search_ = nullptr;  ///< Set in the tables that `find_homes` makes.
};

}  // namespace rankcheck
