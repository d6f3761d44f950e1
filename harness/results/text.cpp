#include "harness/results/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "harness/support/json.h"
#include "harness/support/secrets.h"

namespace rankcheck {
namespace {

/// In code points, which is right for all but wide and combining characters.
std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("%+,-./:@_").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

}  // namespace

std::string printable(std::string_view text) {
  const auto valid = Json::parse(to_text(process_secrets().hide(text))).get<std::string>();
  std::string safe;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(rest[i]); };
    std::size_t length = 1;
    if ((byte(0) < 0x20 && byte(0) != '\n' && byte(0) != '\t') || byte(0) == 0x7f) {
      safe += fmt::format("\\x{:02x}", byte(0));
    } else if (byte(0) == 0xc2 && byte(1) < 0xa0) {  // The C1 controls, U+0080 to U+009F.
      safe += fmt::format("\\x{:02x}", byte(1));
      length = 2;
    } else if (rest.starts_with("\uFFFE") || rest.starts_with("\uFFFF")) {  // XML has no such.
      safe += "\uFFFD";
      length = 3;
    } else {
      safe += rest.front();
    }
    rest.remove_prefix(length);
  }
  return safe;
}

std::string shell_command(const std::vector<std::string>& words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shell_word);
  return fmt::to_string(fmt::join(quoted, " "));
}

std::vector<std::string> shell_words(std::string_view command) {
  std::vector<std::string> words(1);
  bool quoted = false;
  for (std::size_t i = 0; i < command.size(); ++i) {
    if (command[i] == '\'') {
      quoted = !quoted;
    } else if (!quoted && command[i] == ' ') {
      words.emplace_back();
    } else {
      if (!quoted && command[i] == '\\' && i + 1 < command.size()) ++i;
      words.back() += command[i];
    }
  }
  return words;
}

std::vector<std::string> split_lines(std::string_view text) {
  std::vector<std::string> lines;
  std::istringstream stream{std::string(text)};
  for (std::string line; std::getline(stream, line);) {
    if (line.ends_with('\r')) line.pop_back();
    lines.push_back(line);
  }
  return lines;
}

std::vector<std::string> fill_paragraphs(std::string_view text, std::size_t width) {
  std::vector<std::string> filled;
  bool open = false;  // Whether the last line takes more words.
  for (const std::string& line : split_lines(text)) {
    if (line.empty() || line.starts_with(' ') || line.starts_with('\t')) {
      filled.push_back(line);
      open = false;
      continue;
    }
    if (line.starts_with("- ")) open = false;
    std::istringstream words(line);
    for (std::string word; words >> word; open = true) {
      if (open && width_of(filled.back()) + 1 + width_of(word) <= width) {
        filled.back() += " " + word;
      } else {
        filled.push_back(word);
      }
    }
  }
  return filled;
}

void Columns::measure(const TableRow& row) {
  widths_.resize(std::max(widths_.size(), row.size()));
  for (std::size_t i = 0; i < row.size(); ++i) widths_[i] = std::max(widths_[i], width_of(row[i]));
}

std::string Columns::line(const TableRow& row) const {
  std::string line;
  for (std::size_t i = 0; i < row.size(); ++i) {
    const std::size_t used = width_of(row[i]);
    const std::size_t width = std::max(used, i < widths_.size() ? widths_[i] : 0);
    if (width > 0) line += row[i] + std::string(width - used + 2, ' ');
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line;
}

std::string format_table(const std::vector<TableRow>& rows, std::string_view indent) {
  Columns columns;
  for (const TableRow& row : rows) columns.measure(row);
  std::string table;
  for (const TableRow& row : rows) table += fmt::format("{}{}\n", indent, columns.line(row));
  return table;
}

}  // namespace rankcheck
