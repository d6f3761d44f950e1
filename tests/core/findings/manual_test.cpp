#include <fmt/format.h>
#include <gmock/gmock.h>

#include "harness/findings/finding.h"
#include "harness/support/layout.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

TEST(Manual, ListsEveryKindOfFinding) {
  // In a build tree, the catalog is a link into the checkout.
  const std::string page = read_file(fs::canonical(catalog_folder()) / "../docs/findings.md");
  std::size_t kinds = 0;
  for (const Check check : all_values<Check>()) {
    for (const std::string_view kind : kinds_of(check)) {
      EXPECT_THAT(page, testing::HasSubstr(fmt::format("\n| `{}/{}` |", check, kind)));
      ++kinds;
    }
  }
  const auto is_row = [](const std::string& line) { return line.starts_with("| `"); };
  EXPECT_EQ(std::ranges::count_if(split(page, '\n'), is_row), kinds);
}

}  // namespace
}  // namespace rankcheck
