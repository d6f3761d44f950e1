#include "harness/launch/environment.h"

#include <unistd.h>

#include <cerrno>

#include "harness/support/errors.h"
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
std::string preload(Variables& environment, const char* library) {
  const std::string link = scratch_root() / library;
  if (::symlink((shim_folder() / library).c_str(), link.c_str()) != 0 && errno != EEXIST) {
    throw_errno("cannot make " + link);
  }
  std::string entry = link.find_first_of(" :") == std::string::npos ? link : library;
  prepend_path(environment, "LD_PRELOAD", entry);
  if (entry != link) prepend_path(environment, "LD_LIBRARY_PATH", shim_folder());
  return entry;
}

}  // namespace rankcheck
