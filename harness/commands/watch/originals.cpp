#include "harness/commands/watch/originals.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "harness/rank/shim/originals.h"
#include "harness/results/case_copies.h"
#include "harness/support/text.h"

namespace rankcheck::watch {
namespace {

/// A write through `mmap` need not change the time.
bool is_unchanged(const fs::path& original, const fs::path& copy) {
  std::error_code gone;
  if (fs::last_write_time(original, gone) != fs::last_write_time(copy, gone)) return false;
  std::ifstream first(original);
  std::ifstream second(copy);
  using Bytes = std::istreambuf_iterator<char>;
  return first && second && std::equal(Bytes(first), Bytes(), Bytes(second), Bytes());
}

/// Also those of `folder`'s parents that are left empty, up to `top`.
void remove_if_empty(fs::path folder, const fs::path& top) {
  for (std::error_code is_used; folder != top && fs::remove(folder, is_used);) {
    folder = folder.parent_path();
  }
}

}  // namespace

Originals::Originals(const fs::path& out) {
  const char* const lasting = std::getenv(kLastingOutVariable);
  shown_out_ = lasting != nullptr ? lasting : out;
  out_ = fs::canonical(shown_out_);
  const std::time_t start = std::chrono::system_clock::to_time_t(since_);
  const std::string name = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(start));
  folder_ = fs::path(kOriginalsFolder) / unused_name(out_ / kOriginalsFolder, name);
}

Variables Originals::variables() const {
  const std::chrono::nanoseconds since = since_.time_since_epoch();
  return {{originals::kSinceVariable, std::to_string(since.count())},
          {originals::kCopiesVariable, out_ / folder_},
          {originals::kNotesVariable, notes_.path()},
          {originals::kWorkVariable, fs::current_path()}};
}

std::vector<std::string> Originals::collect() {
  std::vector<std::string> copies;
  for (const fs::path& note : fs::directory_iterator(notes_.path())) {
    if (note.filename() == originals::kFailureNote) continue;
    const std::vector<std::string> paths = split(read_file(note), '\0');
    if (paths.size() == 2 && !is_unchanged(paths[0], paths[1])) {
      copies.push_back(fs::path(paths[1]).lexically_relative(out_));
      continue;
    }
    // A process that was stopped while it made a copy had not touched the original.
    const fs::path copy =
        paths.size() == 2 ? fs::path(paths[1])
                          : out_ / folder_ / (originals::kPartialPrefix + note.filename().string());
    fs::remove(copy);
    fs::remove(note);
    remove_if_empty(copy.parent_path(), out_);
  }
  std::ranges::sort(copies);
  return copies;
}

std::string Originals::describe() {
  const std::vector<std::string> copies = collect();
  if (copies.empty()) return "";
  return fmt::format("The script overwrote or removed {}{}. What was there before is kept in {}/",
                     fs::path(copies.front()).lexically_relative(folder_).string(),
                     copies.size() > 1 ? " and " + count_of(copies.size() - 1, "other file") : "",
                     (shown_out_ / folder_).string());
}

std::optional<std::string> Originals::take_refusal() {
  const fs::path note = notes_.path() / originals::kFailureNote;
  if (!fs::exists(note)) return std::nullopt;
  std::vector<std::string> parts = split(read_file(note), '\0');
  parts.resize(2);
  fs::remove(note);
  return fmt::format(
      "the script was not allowed to change {}, as no copy of it could be kept in "
      "{}: {}. Pass another --out",
      parts[0], (out_ / kOriginalsFolder).string(), parts[1]);
}

}  // namespace rankcheck::watch
