#include "harness/support/scratch.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

namespace rankcheck {
namespace {

/// Exits 0 if the tree is gone. Root may remove anything, so it becomes another user.
[[noreturn]] void remove_read_only_tree(const fs::path& parent) {
  constexpr uid_t kNobody = 65534;
  fs::permissions(parent, fs::perms::all);
  fs::current_path(parent);
  if (::geteuid() == 0 && ::setuid(kNobody) != 0) std::_Exit(2);
  fs::create_directories("case/copied/inner");
  fs::permissions("case/copied", fs::perms::owner_read | fs::perms::owner_exec);
  remove_tree("case");
  std::_Exit(fs::exists("case") ? 1 : 0);
}

TEST(Scratch, RemovesAFolderThatIsReadOnly) {
  const TemporaryFolder folder;
  EXPECT_EXIT(remove_read_only_tree(folder.path()), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace rankcheck
