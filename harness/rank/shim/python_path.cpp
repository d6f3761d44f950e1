// `exec` reaches each Python process through PYTHONPATH, which a test or a Makefile may replace.
// This puts its folder back in front, before Python reads that variable.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "harness/trace/gpu_variables.h"

namespace {

[[gnu::constructor]] void restore_python_path() {
  const char* const folder = std::getenv(rankcheck::kSiteVariable);
  const char* const given = std::getenv("PYTHONPATH");
  if (folder == nullptr || (given != nullptr && std::strstr(given, folder) != nullptr)) return;
  const bool has_others = given != nullptr && given[0] != '\0';
  char* path = nullptr;
  if (::asprintf(&path, has_others ? "%s:%s" : "%s", folder, given) < 0) return;
  ::setenv("PYTHONPATH", path, /*replace=*/1);
  std::free(path);
}

}  // namespace
