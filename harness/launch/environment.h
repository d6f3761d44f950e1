// The environment of a process that rankcheck starts.
#pragma once

#include <map>
#include <string>

namespace rankcheck {

using Variables = std::map<std::string, std::string>;

/// This process's, but for the `overrides`.
Variables current_environment(Variables overrides = {});

/// For a list with colons, such as PYTHONPATH.
void prepend_path(Variables& environment, const std::string& name, const std::string& entry);

/// Has the process load a library of `shim_folder`. Returns the entry that this adds to LD_PRELOAD.
std::string preload(Variables& environment, const char* library);

}  // namespace rankcheck
