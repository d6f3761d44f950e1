// The other tests go into each check's details. These keep any kind of finding from going untried.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/core/findings/examples.h"

namespace rankcheck {
namespace {

Examples all_examples() {
  return joined({run_examples(), watch_examples(), compare_examples(), validate_examples(),
                 stream_examples()});
}

std::vector<std::string> kinds_in(const std::vector<Finding>& findings) {
  std::vector<std::string> kinds;
  kinds.reserve(findings.size());
  for (const Finding& each : findings) kinds.push_back(fmt::format("{}/{}", each.check, each.kind));
  return kinds;
}

TEST(EveryKind, HasAnExample) {
  Examples examples = all_examples();
  for (const Check check : all_values<Check>()) {
    for (const std::string_view kind : kinds_of(check)) {
      const std::string name = fmt::format("{}/{}", check, kind);
      EXPECT_EQ(examples.erase(name), 1) << name << " needs an example in this folder";
    }
  }
  for (const auto& [name, example] : examples) ADD_FAILURE() << name << " is no kind of finding";
}

TEST(EveryKind, ComesOfItsExamplesChangeAndNotWithoutIt) {
  for (const auto& [kind, example] : all_examples()) {
    EXPECT_THAT(kinds_in(example(true)), testing::Contains(kind));
    EXPECT_THAT(kinds_in(example(false)), testing::Not(testing::Contains(kind)));
  }
}

}  // namespace
}  // namespace rankcheck
