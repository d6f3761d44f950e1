#include <fmt/format.h>
#include <gmock/gmock.h>

#include "harness/findings/finding.h"
#include "harness/support/layout.h"

namespace rankcheck {
namespace {

TEST(Manual, ListsEveryKindOfFinding) {
  // In a build tree, the catalog is a link into the checkout.
  const std::string page = read_file(fs::canonical(catalog_folder()) / "../docs/checks.md");
  std::string table;
  for (const Kind& kind : all_kinds()) {
    table += fmt::format("| `{}` | `{}` | {} |\n", kind.check, kind.name, kind.meaning);
  }
  EXPECT_THAT(page, testing::EndsWith(table));
}

}  // namespace
}  // namespace rankcheck
