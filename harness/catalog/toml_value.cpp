#include "harness/catalog/toml_value.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>

#include "harness/job/limits.h"
#include "harness/support/errors.h"
#include "harness/support/has.h"
#include "harness/support/user_files.h"

namespace rankcheck {

namespace {

std::string message_at(const KeyPlace& place, std::string_view problem) {
  return fmt::format("{}:{}: {}{}{}", place.file, place.line, place.key,
                     place.key.empty() ? "" : ": ", problem);
}

struct UnknownKey : UsageError {
  UnknownKey(std::string name, KeyPlace table, const std::vector<std::string_view>& choices)
      : UsageError(message_at(table, unknown_name("key", name, choices))),
        key(std::move(name)),
        place(std::move(table)) {}

  std::string key;
  KeyPlace place;
};

/// Without its line break, counting from 1.
std::string_view line_of(std::string_view text, int number) {
  for (; number > 1 && !text.empty(); --number) {
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  }
  return text.substr(0, text.find_first_of("\r\n"));
}

/// toml++ recurses into each part of a dotted key, with no limit but the stack's.
void refuse_endless_keys(std::string_view text, KeyPlace place) {
  int dots = 0;
  for (const char letter : text) {
    if (letter == '\n') {
      ++place.line;
      dots = 0;
    } else if (letter == '.' && ++dots > kMaxDotsInLine) {
      place.refuse(fmt::format("a line has at most {} dots; break it up", kMaxDotsInLine));
    }
  }
}

}  // namespace

void KeyPlace::refuse(std::string_view problem) const {
  throw UsageError(message_at(*this, problem));
}

struct TomlValue::Search {
  std::string key;
  std::vector<std::string> homes;  ///< The tables that have it.
};

struct TomlValue::Builder {
  static constexpr int kMaxDepth = 16;

  static void fill(TomlValue& value, const toml::node& node, int depth) {
    if (depth > kMaxDepth) value.refuse("nested too deeply");
    if (const auto* table = node.as_table()) {
      value.type_ = Type::table;
      fill_table(value, *table, depth);
    } else if (const auto* list = node.as_array()) {
      value.type_ = Type::list;
      for (const toml::node& item : *list) {
        fill(add_child(value, value.name_, value.place_.key, item.source()), item, depth + 1);
      }
    } else if (const auto* boolean = node.as_boolean()) {
      set(value, Type::boolean, boolean->get());
    } else if (const auto* integer = node.as_integer()) {
      set(value, Type::integer, integer->get());
    } else if (const auto* number = node.as_floating_point()) {
      set(value, Type::number, number->get());
    } else if (const auto* text = node.as_string()) {
      set(value, Type::text, text->get());
    } else {
      value.type_ = Type::date;
    }
  }

  static void fill_table(TomlValue& value, const toml::table& table, int depth) {
    std::vector<std::pair<const toml::key*, const toml::node*>> entries;
    for (const auto& [key, node] : table) entries.emplace_back(&key, &node);
    std::ranges::sort(entries, [](const auto& left, const auto& right) {
      return left.first->source().begin < right.first->source().begin;
    });
    const std::string prefix = value.place_.key.empty() ? "" : value.place_.key + ".";
    for (const auto& [key, node] : entries) {
      const std::string name(key->str());
      fill(add_child(value, name, prefix + name, key->source()), *node, depth + 1);
    }
  }

  static TomlValue& add_child(TomlValue& parent, const std::string& name, const std::string& key,
                              const toml::source_region& source) {
    TomlValue& child = parent.children_.emplace_back();
    child.name_ = name;
    child.place_ = {parent.place_.file, static_cast<int>(source.begin.line), key};
    return child;
  }

  template <class Scalar>
  static void set(TomlValue& value, Type type, const Scalar& scalar) {
    value.type_ = type;
    value.scalar_ = scalar;
  }
};

TomlValue TomlValue::load(const fs::path& file, std::size_t max_bytes) {
  std::error_code error;
  const std::uintmax_t bytes = fs::file_size(file, error);
  if (error) throw UsageError(fmt::format("cannot read {}: {}", file.string(), error.message()));
  if (bytes > max_bytes) {
    throw UsageError(
        fmt::format("{} has {} bytes, and the limit is {}", file.string(), bytes, max_bytes));
  }
  refuse_utf16(file);
  try {
    return parse(read_file(file), file.string());
  } catch (const HarnessError& unreadable) {
    throw UsageError(unreadable.what());
  }
}

TomlValue TomlValue::parse(std::string_view text, const std::string& file) {
  TomlValue root;
  root.place_.file = file;
  refuse_endless_keys(text, root.place_);
  try {
    Builder::fill(root, toml::parse(text), 0);
  } catch (const toml::parse_error& error) {
    root.place_.line = static_cast<int>(error.source().begin.line);
    // The line shows what the parser's words do not, such as a word processor's quotes.
    const std::string_view line = line_of(text, root.place_.line);
    constexpr std::size_t kMostQuotedBytes = 100;
    root.refuse(fmt::format("not valid TOML: {}{}{}", error.description(),
                            line.empty() ? "" : "\n  ", line.substr(0, kMostQuotedBytes)));
  }
  return root;
}

void TomlValue::expected(std::string_view what) const {
  const auto found = [&]() -> std::string {
    switch (type_) {
      case Type::boolean:
        return fmt::to_string(std::get<bool>(scalar_));
      case Type::integer:
        return fmt::to_string(std::get<std::int64_t>(scalar_));
      case Type::number:
        return fmt::format("{}{}", std::get<double>(scalar_), is_whole_float() ? ".0" : "");
      case Type::text:
        return fmt::format("the string \"{}\"", std::get<std::string>(scalar_));
      case Type::date:
        return "a date or a time";
      case Type::list:
        return children_.empty() ? "an empty list" : "a list";
      case Type::table:
        break;
    }
    return "a table";
  };
  refuse(fmt::format("expected {}, found {}", what, found()));
}

bool TomlValue::boolean() const {
  if (type_ != Type::boolean) expected("true or false");
  return std::get<bool>(scalar_);
}

int TomlValue::integer(int lowest, int highest) const {
  const auto* value = std::get_if<std::int64_t>(&scalar_);
  if (is_whole_float() && number() >= lowest && number() <= highest) {
    refuse(fmt::format("expected an integer, found {0}.0; write {0}, with no decimal point",
                       number()));
  }
  if (value == nullptr || *value < lowest || *value > highest) {
    expected(fmt::format("an integer from {} to {}", lowest, highest));
  }
  return static_cast<int>(*value);
}

bool TomlValue::is_whole_float() const {
  constexpr double kPrintedInFull = 1e15;
  const auto* value = std::get_if<double>(&scalar_);
  return value != nullptr && std::abs(*value) < kPrintedInFull && *value == std::trunc(*value);
}

double TomlValue::number() const {
  if (type_ == Type::integer) return static_cast<double>(std::get<std::int64_t>(scalar_));
  const auto* value = std::get_if<double>(&scalar_);
  if (value == nullptr || !std::isfinite(*value)) expected("a finite number");
  return *value;
}

std::string TomlValue::text() const {
  if (!is_text()) expected("a string");
  constexpr std::string_view kWhiteSpace = " \t\r\n";
  const auto& text = std::get<std::string>(scalar_);
  const std::size_t first = text.find_first_not_of(kWhiteSpace);
  if (first == std::string::npos) refuse("must not be blank");
  return text.substr(first, text.find_last_not_of(kWhiteSpace) - first + 1);
}

std::string TomlValue::line() const {
  std::string line = text();
  if (line.find_first_of("\r\n") != std::string::npos) refuse("must be one line");
  return line;
}

const std::vector<TomlValue>& TomlValue::list(std::string_view of) const {
  if (!is_list() || children_.empty()) expected(fmt::format("a list of {}", of));
  return children_;
}

std::vector<TomlValue> TomlValue::items(std::string_view of) const {
  std::vector<TomlValue> items;
  for (const TomlValue& value : is_list() ? list(of) : std::vector{*this}) {
    if (!value.is_text() || value.text().find(',') == std::string::npos) {
      items.push_back(value);
      continue;
    }
    try {
      for (const std::string& word : split_list(value.text()))
        items.emplace_back(value).scalar_ = word;
    } catch (const UsageError& error) {
      value.refuse(error.what());
    }
  }
  return items;
}

const std::vector<TomlValue>& TomlValue::entries() const {
  if (type_ != Type::table) expected("a table");
  return children_;
}

const TomlValue* TomlValue::find(std::string_view key) const {
  const auto found = std::ranges::find(entries(), key, &TomlValue::name_);
  return found == children_.end() ? nullptr : &*found;
}

/// Each reader is given an empty table that only notes the keys which it is asked for.
void TomlValue::find_homes(std::initializer_list<Field> fields, Search& search) const {
  for (const Field& field : fields) {
    if (field.key == search.key) search.homes.push_back(place_.key);
    TomlValue table;
    table.place_.key = place_.key + (place_.key.empty() ? "" : ".") + std::string(field.key);
    table.search_ = &search;
    try {
      field.read(table);
    } catch (const std::exception&) {
      continue;  // It is no table's reader.
    }
  }
}

void TomlValue::read(std::initializer_list<Field> fields) const try {
  if (search_ != nullptr) return find_homes(fields, *search_);
  std::vector<std::string_view> keys;
  for (const Field& field : fields) keys.push_back(field.key);
  for (const TomlValue& entry : entries()) {
    if (has(keys, entry.name_)) continue;
    throw UnknownKey(entry.name_, {place_.file, entry.place_.line, place_.key}, keys);
  }
  for (const Field& field : fields) {
    if (const TomlValue* value = find(field.key)) {
      field.read(*value);
    } else if (field.presence == Presence::required) {
      refuse(fmt::format("the key '{}' is missing", field.key));
    }
  }
} catch (const UnknownKey& unknown) {
  // It may be in the wrong table. Each table around it looks among its own, the nearest first.
  Search search{.key = unknown.key, .homes = {}};
  find_homes(fields, search);
  if (search.homes.empty()) throw;
  for (std::string& home : search.homes) {
    home = home.empty() ? "above the first table" : fmt::format("under [{}]", home);
  }
  unknown.place.refuse(fmt::format("unknown key '{}' here; it belongs {}", unknown.key,
                                   fmt::join(search.homes, " or ")));
}

std::string TomlValue::one_of(std::string_view what,
                              const std::vector<std::string_view>& choices) const {
  if (!is_text()) expected(fmt::format("one of \"{}\"", fmt::join(choices, "\", \"")));
  const auto& name = std::get<std::string>(scalar_);
  if (!has(choices, name)) refuse(unknown_name(what, name, choices));
  return name;
}

}  // namespace rankcheck
