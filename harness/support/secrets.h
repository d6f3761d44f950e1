// Keeps credentials out of what rankcheck stores and prints.
//
// A credential is recognised in two ways. Those that the command was given, in its arguments or
// its environment, are known by value, and so are hidden however a script echoes them. Any other
// is found by its shape or its name, as secret_search.h describes.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace rankcheck {

class Secrets {
 public:
  /// `words` are a command line's, or an environment's entries in the form NAME=VALUE.
  void learn(const std::vector<std::string>& words);

  /// With "***" in the place of each credential.
  [[nodiscard]] std::string hide(std::string_view text) const;

  /// For a binary file, whose offsets must stay: a "*" for each byte of a known credential.
  [[nodiscard]] std::string overwrite(std::string bytes) const;

 private:
  void add(std::string_view value);
  [[nodiscard]] std::vector<std::string_view> find_known(std::string_view text) const;

  std::set<std::string> values_;
};

/// Those of this process's arguments and environment.
const Secrets& process_secrets();

/// For a command line that is the value of an option. Call it before any thread starts.
void add_process_secrets(const std::vector<std::string>& words);

}  // namespace rankcheck
