#include "harness/launch/environment.h"

#include <unistd.h>

#include "harness/support/layout.h"
#include "harness/support/scratch.h"

namespace rankcheck {

Variables current_environment(Variables overrides) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos)
      overrides.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return overrides;
}

void prepend_path(Variables& environment, const std::string& name, const std::string& entry) {
  std::string& list = environment[name];
  list = list.empty() ? entry : entry + ":" + list;
}

// LD_PRELOAD cannot hold a path with a space, which an installation's may have, so it gets a link.
// If TMPDIR has one too, it gets a bare name, which works unless a script replaces LD_LIBRARY_PATH.
std::string preload_shim(Variables& environment) {
  static const std::string link = [] {
    const fs::path path = scratch_root() / kShimLibrary;
    fs::create_symlink(shim_folder() / kShimLibrary, path);
    return path.string();
  }();
  std::string entry = link.find_first_of(" :") == std::string::npos ? link : kShimLibrary;
  prepend_path(environment, "LD_PRELOAD", entry);
  if (entry != link) prepend_path(environment, "LD_LIBRARY_PATH", shim_folder());
  return entry;
}

}  // namespace rankcheck
