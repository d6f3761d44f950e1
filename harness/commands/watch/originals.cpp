#include "harness/commands/watch/originals.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "harness/commands/watch/roll_back.h"
#include "harness/rank/shim/originals.h"
#include "harness/results/case_copies.h"
#include "harness/support/scratch.h"
#include "harness/support/text.h"
#include "harness/support/user_files.h"

namespace rankcheck::watch {
namespace {

/// Begins the name of a note whose copy outlasts the roll-backs, as its file was not put back.
constexpr std::string_view kLastingPrefix = "lasting-";

bool is_lasting(const fs::path& note) {
  return note.filename().string().starts_with(kLastingPrefix);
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
  Variables variables = {{originals::kSinceVariable, std::to_string(since.count())},
                         {originals::kCopiesVariable, out_ / folder_},
                         {originals::kNotesVariable, notes_.path()},
                         {originals::kWorkVariable, fs::current_path()}};
  if (!journal_) return variables;
  variables[originals::kJournalVariable] = journal_->path();
  variables[originals::kScratchVariable] = scratch_root();
  // An --out that holds the working folder is not rankcheck's alone.
  if (!path_within(out_, fs::current_path())) variables[originals::kOutVariable] = out_;
  return variables;
}

void Originals::start_journal() {
  if (!journal_) journal_.emplace();
}

std::vector<std::string> Originals::roll_back() {
  if (!journal_) return {};
  std::vector<std::string> failures = watch::roll_back(journal_->path(), notes_.path());
  journal_.reset();
  failures_.insert(failures_.end(), failures.begin(), failures.end());
  prune([&](const fs::path& note) { return failures.empty() && !is_lasting(note); });
  // The next run must copy these files anew.
  for (const fs::path& note : list_notes()) {
    if (is_lasting(note)) continue;
    fs::rename(note, notes_.path() / fmt::format("{}{}", kLastingPrefix, lasting_notes_++));
  }
  return failures;
}

std::vector<fs::path> Originals::list_notes() const {
  std::vector<fs::path> notes(fs::directory_iterator(notes_.path()), {});
  std::erase(notes, notes_.path() / originals::kFailureNote);
  return notes;
}

std::vector<std::string> Originals::collect() {
  return prune([](const fs::path&) { return false; });
}

std::vector<std::string> Originals::prune(const std::function<bool(const fs::path&)>& is_spent) {
  std::vector<std::string> copies;
  for (const fs::path& note : list_notes()) {
    const std::vector<std::string> paths = split(read_file(note), '\0');
    if (paths.size() == 2 && !is_spent(note) && !is_unchanged(paths[0], paths[1])) {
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
  std::vector<std::string> lines;
  lines.reserve(failures_.size() + 1);
  for (const std::string& failure : failures_) lines.push_back("Not put back: " + failure);
  if (!copies.empty()) lines.push_back(describe_copies(copies));
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string Originals::describe_copies(const std::vector<std::string>& copies) const {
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
