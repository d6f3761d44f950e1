#include "harness/commands/rerun.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "harness/results/text.h"
#include "harness/support/secret_names.h"
#include "harness/support/secrets.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

/// Every path is below the root, which says nothing.
std::optional<fs::path> path_below(const fs::path& folder, const fs::path& path) {
  return folder.has_relative_path() ? path_within(folder, path) : std::nullopt;
}

class PathWriter {
 public:
  PathWriter(fs::path folder, fs::path home) : folder_(std::move(folder)), home_(std::move(home)) {}

  /// For a file that is opened as the command starts.
  [[nodiscard]] std::string file(const std::string& word) const {
    if (!word.starts_with('/')) return shell_command({word});
    const fs::path path = without_links(word);
    fs::path shared = folder_;
    while (shared.has_relative_path() && !path_below(shared, path)) shared = shared.parent_path();
    if (const auto in_home = path_below(home_, path);
        in_home && shared != folder_ && (shared == home_ || !path_below(home_, shared))) {
      return "~/" + shell_command({*in_home});
    }
    if (!shared.has_relative_path()) return shell_command({word});
    // Without a slash it might be read as a name, or looked for on PATH.
    const std::string relative = path.lexically_relative(folder_);
    const bool starts_well = !relative.starts_with('-') && !relative.starts_with('~');
    return shell_command({names_path(relative) && starts_well ? relative : "./" + relative});
  }

  /// For an argument of a watched script, which may change its folder before it uses the path. So
  /// the shell makes the path absolute again.
  [[nodiscard]] std::string argument(const std::string& word) const {
    const std::size_t start = word.starts_with('/') ? 0 : word.find("=/") + 1;
    if (word.empty() || word[start] != '/') return shell_command({word});
    const fs::path path = without_links(word.substr(start));
    const std::string name = start == 0 ? "" : shell_command({word.substr(0, start - 1)}) + "=";
    for (const auto& [variable, folder] : {std::pair("PWD", folder_), std::pair("HOME", home_)}) {
      if (const auto rest = path_below(folder, path)) {
        return fmt::format("{}\"${}\"/{}", name, variable, shell_command({*rest}));
      }
    }
    return shell_command({word});
  }

 private:
  fs::path folder_;
  fs::path home_;
};

}  // namespace

std::string rerun_command(std::vector<std::string> words, const SharedOptions& options,
                          const std::vector<std::string>& watched) {
  words.insert(words.begin(), "rankcheck");
  if (options.timeout != options.default_timeout) {
    add_option(words, "--timeout", options.timeout.count());
  }
  if (options.repeat > 1) add_option(words, "--repeat", options.repeat);
  words.insert(words.end(), options.known.options.begin(), options.known.options.end());
  static const bool has_config = find_config().has_value();
  if (has_config) words.emplace_back(kNoConfig);
  if (!watched.empty()) words.emplace_back("--");
  words.insert(words.end(), watched.begin(), watched.end());
  return shell_command(words);
}

std::string shareable_command(const std::string& command, const fs::path& folder,
                              const fs::path& home) {
  const PathWriter paths(folder, home);
  std::vector<std::string> words = shell_words(command);
  const auto mark = std::ranges::find(words, "--");
  Secrets secrets = process_secrets();
  secrets.learn({mark, words.end()});
  std::string before;
  for (auto word = words.begin(); word != mark; ++word) {
    const bool is_command = before == "--against" || before == "--resume-with";
    before = *word;
    if (is_command) secrets.learn(shell_words(*word));
    *word = is_command ? shell_command({secrets.hide(*word)}) : paths.file(*word);
  }
  if (mark == words.end()) return fmt::to_string(fmt::join(words, " "));

  bool has_script = false;
  before.clear();
  for (auto word = mark + 1; word != words.end(); ++word) {
    const bool is_script = !has_script && (word->ends_with(".py") || word->ends_with(".sh"));
    has_script |= is_script;
    const bool is_value = before.starts_with('-') && before.find('=') == std::string::npos &&
                          names_secret(before, *word, NameUse::setting, /*is_quoted=*/true);
    before = *word;
    const std::string hidden = is_value ? "***" : secrets.hide(*word);
    *word = is_script || word == mark + 1 ? paths.file(hidden) : paths.argument(hidden);
  }
  return fmt::to_string(fmt::join(words, " "));
}

std::string shareable_command(const std::string& command) {
  std::error_code unknown;
  static const fs::path home = fs::canonical(expand_home("~"), unknown);
  return shareable_command(command, fs::current_path(unknown), home);
}

}  // namespace rankcheck
