#include "harness/cli/config.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <utility>

#include "harness/catalog/toml_fields.h"
#include "harness/cli/options.h"
#include "harness/commands/run/failures.h"
#include "harness/results/text.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

using Form = Argument::Form;
using InConfig = Argument::InConfig;

/// The commands that may have a table, by name.
using Tables = std::map<std::string, const Command*>;

constexpr int kFormat = 1;
constexpr std::size_t kMaxFileBytes = 65'536;

/// Under --failed, the earlier run decides the rest.
constexpr auto kKeysForReruns = name_list("out", "jobs", "known", "baseline");

/// "share-gpus" for --share-gpus, "scenarios" for SCENARIO, and "command" for COMMAND.
std::string key_of(const Argument& argument) {
  if (argument.name.starts_with("--")) return argument.name.substr(2);
  std::string key = argument.name + (argument.form == Form::rest ? "" : "s");
  for (char& c : key) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return key;
}

std::map<std::string, const Argument*> keys_of(const Command& command) {
  std::map<std::string, const Argument*> keys;
  for (const Argument& argument : command.all()) {
    if (argument.in_config != InConfig::refused) keys.emplace(key_of(argument), &argument);
  }
  return keys;
}

template <class Value>
std::vector<std::string_view> names_in(const std::map<std::string, Value>& map) {
  std::vector<std::string_view> names;
  names.reserve(map.size());
  for (const auto& entry : map) names.emplace_back(entry.first);
  return names;
}

std::string digits_of(const TomlValue& value) {
  constexpr double kExactBelow = 0x1p53;
  double number = 0;
  try {
    number = value.number();
  } catch (const UsageError&) {
    value.expected("a number or a string");
  }
  if (number >= kExactBelow) value.refuse("put a number this large in quotes, to keep its digits");
  return fmt::to_string(number);
}

/// The value as it would be typed in the working folder.
std::string word_of(const TomlValue& value, const Argument& argument, const fs::path& folder) {
  if (argument.in_config == InConfig::text && !value.is_text()) return digits_of(value);
  std::string text = argument.takes_paths() ? expand_home(value.line()) : value.line();
  const bool is_name = argument.in_config == InConfig::name_or_path && !names_path(text);
  if (argument.in_config == InConfig::text || is_name || folder.empty()) return text;
  return folder / (text.starts_with("./") ? text.substr(2) : text);
}

/// A command's words are not ours to change, and its paths start at the working folder.
std::vector<std::string> read_command(const TomlValue& value, const Argument& argument,
                                      const fs::path& folder) {
  if (!folder.empty())
    value.refuse(
        "this runs in the file's folder: start rankcheck there, or give a command after '--'");
  std::vector<std::string> words;
  for (const TomlValue& word : value.list(R"(words, such as ["python", "train.py"])")) {
    words.push_back(word.is_text() ? word.text() : digits_of(word));
  }
  std::ranges::for_each(words, argument.read);
  words.insert(words.begin(), "--");
  return words;
}

/// Returns the words of a command line that would do the same.
std::vector<std::string> read_key(const TomlValue& value, const Argument& argument,
                                  const fs::path& folder) {
  if (argument.form == Form::rest) return read_command(value, argument, folder);
  if (argument.form == Form::flag) {
    if (!value.boolean()) return {};
    argument.read("true");
    return {argument.name};
  }
  std::vector<std::string> taken;
  const bool several = argument.form != Form::value && value.is_list();
  for (const TomlValue& item : several ? value.list("values") : std::vector{value}) {
    const std::string word = word_of(item, argument, folder);
    try {
      for (const auto& each : argument.form == Form::list ? split_list(word) : std::vector{word}) {
        if (argument.verify) argument.verify(each);
        argument.read(each);
      }
    } catch (const UsageError& error) {
      std::string_view problem = error.what();
      if (problem.starts_with(argument.name + ": "))
        problem.remove_prefix(argument.name.size() + 2);
      item.refuse(problem);
    }
    if (argument.form == Form::value || argument.form == Form::values) {
      taken.push_back(argument.name);
    }
    taken.push_back(word);
  }
  if (argument.form == Form::list) return {argument.name, fmt::to_string(fmt::join(taken, ","))};
  return taken;
}

/// The keys in a command's table. Those above the first table are `run`'s.
std::vector<TomlValue> values_for(const std::string& command, const TomlValue& root,
                                  const Tables& commands) {
  const TomlValue* table = root.find(command);
  std::vector<TomlValue> values = table != nullptr ? table->entries() : std::vector<TomlValue>();
  for (const TomlValue& value : root.entries()) {
    if (command != "run" || value.name() == "format" || commands.contains(value.name())) continue;
    if (table != nullptr && table->find(value.name()) != nullptr)
      value.refuse("this key is under [run] as well; keep one of the two");
    values.push_back(value);
  }
  return values;
}

/// Of every table, so that a misspelt key shows whichever command is run.
void check_keys(const TomlValue& root, const Tables& commands) {
  for (const auto& [name, command] : commands) {
    const auto keys = keys_of(*command);
    for (const TomlValue& value : values_for(name, root, commands)) {
      if (keys.contains(value.name())) continue;
      if (std::ranges::count(command->all(), "--" + value.name(), &Argument::name) > 0) {
        value.refuse(fmt::format("--{} is for the command line only", value.name()));
      }
      value.refuse(value.is_table() ? unknown_name("table", value.name(), names_in(commands))
                                    : unknown_name("key", value.name(), names_in(keys)));
    }
  }
}

bool is_heading(std::string_view line) {
  const std::size_t start = line.find_first_not_of(" \t\xef\xbb\xbf");  // And a byte-order mark.
  return start != std::string_view::npos && line[start] == '[';
}

}  // namespace

std::optional<fs::path> configured_output(const std::string& command) {
  const std::optional<fs::path> file = find_config();
  std::error_code unreadable;
  if (!file || fs::file_size(*file, unreadable) > kMaxFileBytes) return std::nullopt;
  // Each line on its own, under the last heading, since any other line may be what is wrong.
  std::string heading;
  std::ifstream lines(*file);
  for (std::string line; std::getline(lines, line);) {
    if (is_heading(line)) heading = std::exchange(line, "") + '\n';
    try {
      const TomlValue root = TomlValue::parse(heading + line + '\n', *file);
      const TomlValue* table = root.find(command);
      if (table == nullptr && command == "run") table = &root;
      if (const TomlValue* out = table == nullptr ? nullptr : table->find("out")) {
        return file->parent_path() / expand_home(out->line());
      }
    } catch (const UsageError&) {
      continue;
    }
  }
  return std::nullopt;
}

std::set<std::string> apply_config(Commands& commands, const Invocation& invocation) {
  const Command& command = *find_command(commands, invocation.command);
  if (command.config_note == nullptr || invocation.given.contains(kNoConfig)) return {};
  const std::optional<fs::path> file = find_config();
  if (!file) return {};
  const TomlValue root = TomlValue::load(*file, kMaxFileBytes);
  if (root.find("format") != nullptr) check_format(root, kConfigFile, kFormat);  // None means 1.
  Tables tables;
  for (const Command& each : commands) {
    if (each.config_note != nullptr) tables[each.name] = &each;
  }
  check_keys(root, tables);

  const auto keys = keys_of(command);
  const bool reruns = invocation.given.contains(kFailedOption);
  const bool has_exclusive = std::ranges::any_of(command.all(), [&](const Argument& each) {
    return each.is_exclusive && invocation.given.contains(each.name);
  });
  std::vector<TomlValue> values = values_for(invocation.command, root, tables);
  // On a command line, the words after "--" come last.
  std::ranges::stable_partition(
      values, [&](const TomlValue& value) { return keys.at(value.name())->form != Form::rest; });
  std::set<std::string> names;
  std::vector<std::string> taken;
  for (const TomlValue& value : values) {
    const Argument& argument = *keys.at(value.name());
    if (invocation.given.contains(argument.name)) continue;
    if (argument.is_exclusive && has_exclusive) continue;
    if (value.name() == "baseline" && invocation.given.contains(kNoBaseline)) continue;
    if (reruns && std::ranges::count(kKeysForReruns, value.name()) == 0) continue;
    const std::vector<std::string> words = read_key(value, argument, file->parent_path());
    taken.insert(taken.end(), words.begin(), words.end());
    names.insert(argument.name);
  }
  if (!taken.empty())
    *command.config_note = fmt::format("From {}: {}", file->string(), shell_command(taken));
  return names;
}

}  // namespace rankcheck
