// The command line that repeats one case: how it is put together, and how it is stored so that it
// can be pasted into another checkout or into a pull request.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "harness/commands/options.h"

namespace rankcheck {

void add_option(std::vector<std::string>& words, const char* option, const auto& value) {
  words.insert(words.end(), {option, fmt::to_string(value)});
}

/// `words` start with the command's name, and choose the case. This adds --timeout, --repeat and
/// --known where they matter, and --no-config if a rankcheck.toml would add to the command. The
/// result is quoted for a shell, and valid in any folder.
std::string rerun_command(std::vector<std::string> words, const SharedOptions& options,
                          const std::vector<std::string>& watched = {});

/// `command` is such a result. Its absolute paths come to start at `folder`, in
/// which it is to be run, or at `home`; those that have nothing in common with either, such as
/// /usr/bin/python, stay. The credentials of a watched command become "***".
std::string shareable_command(const std::string& command, const fs::path& folder,
                              const fs::path& home);

/// For the working folder, and the user's home.
std::string shareable_command(const std::string& command);

}  // namespace rankcheck
