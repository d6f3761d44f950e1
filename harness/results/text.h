// Text for people: made harmless, quoted for a shell, and laid out.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace rankcheck {

/// Valid UTF-8 that neither steers a terminal nor breaks XML, and has no credentials. Line breaks
/// and tabs stay; other control characters are spelled out, as in "\x1b".
std::string printable(std::string_view text);

/// The words as a POSIX shell must be given them.
std::string shell_command(const std::vector<std::string>& words);

/// Its inverse.
std::vector<std::string> shell_words(std::string_view command);

/// Without their ends, whether LF or CRLF. Empty text has no lines.
std::vector<std::string> split_lines(std::string_view text);

/// Refills paragraphs to `width` columns. A line that is indented or starts an item of a list
/// keeps its place.
std::vector<std::string> fill_paragraphs(std::string_view text, std::size_t width);

using TableRow = std::vector<std::string>;

/// Lines whose cells are padded to the widest in their column, two spaces apart. A column that is
/// empty throughout takes no room.
class Columns {
 public:
  void measure(const TableRow& row);
  [[nodiscard]] std::string line(const TableRow& row) const;

 private:
  std::vector<std::size_t> widths_;
};

/// The rows as lines of `Columns`, each with its line break.
std::string format_table(const std::vector<TableRow>& rows, std::string_view indent = "");

}  // namespace rankcheck
