#include "harness/results/output_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <vector>

#include "harness/results/case_copies.h"
#include "harness/results/junit.h"
#include "harness/results/old_reports.h"
#include "harness/results/results_file.h"
#include "harness/results/without_secrets.h"
#include "harness/support/errors.h"
#include "harness/support/large_files.h"

namespace rankcheck {
namespace {

/// A stamp and then a path within the folder, each ended by a NUL, parents first. The name carries
/// the version.
constexpr const char* kManifest = ".rankcheck-written-2";
constexpr const char* kJunitFile = "junit.xml";

/// The way from the folder to the one in which the run was started.
constexpr const char* kWorkingFolderFile = ".rankcheck-working-folder";

constexpr std::string_view kWithdrawn =
    "these results are of an earlier run; the last was refused: ";

/// A longer file is cut to its two ends, as is a long log and, once a run has kept so much, any.
constexpr std::uintmax_t kLongestWholeBytes = 64 << 20;
constexpr std::uintmax_t kRoomForWholeBytes = 1 << 30;

/// The stamp of a file that is ours whatever it holds.
constexpr std::string_view kAnyContent = "any";

/// Tells what rankcheck wrote from what the user has since made of it, or put in its place. Whole
/// seconds survive an archive.
std::string stamp_of(const fs::path& entry) {
  struct stat status = {};
  if (::lstat(entry.c_str(), &status) != 0) return "absent";
  return S_ISDIR(status.st_mode) ? "folder" : fmt::format("{} {}", status.st_size, status.st_mtime);
}

bool starts_with(const fs::path& file, std::string_view wanted) {
  std::string start(wanted.size(), '\0');
  if (std::error_code absent; fs::is_regular_file(file, absent))
    std::ifstream(file).read(start.data(), std::ssize(start));
  return start == wanted;
}

void refuse_foreign(const fs::path& file, std::string_view our_start) {
  if (!fs::exists(fs::symlink_status(file)) || starts_with(file, our_start)) return;
  throw UsageError(fmt::format("{} is not as rankcheck wrote it; move it, or pass another --out",
                               file.string()));
}

/// The folder's manifest, locked. It is not open if another run has the lock.
Descriptor hold(const fs::path& folder) {
  Descriptor manifest = open_file(folder / kManifest, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW);
  // Some cluster file systems have no locks, and fail in other ways.
  if (::flock(manifest.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return {};
  return manifest;
}

}  // namespace

OutputFolder::OutputFolder(fs::path path) : path_(std::move(path)) {
  const auto unwritable = [&](std::string_view why) {
    return UsageError(fmt::format("cannot write results to {}: {}", path_.string(), why));
  };
  try {
    fs::create_directories(path_);
    if (::access(path_.c_str(), W_OK | X_OK) != 0) {
      throw unwritable(std::generic_category().message(errno));
    }
    refuse_foreign(path_ / kResultsFile, kResultsJsonStart);
    refuse_foreign(path_ / kJunitFile, kJunitStart);
    manifest_ = hold(path_);
    if (!manifest_.is_open()) throw unwritable("another run is using it; give each its own --out");
    if (fs::exists(path_ / kResultsFile)) earlier_results_ = read_file(path_ / kResultsFile);
    remove_recorded(0);
    // What `replace_file` leaves if it is killed.
    for (const char* file : {kResultsFile, kJunitFile}) {
      record(kAnyContent, fmt::format("{}.{}.partial", file, ::getpid()));
    }
    notes_ = retire_reports(path_);
  } catch (const fs::filesystem_error& error) {
    throw unwritable(error.code().message());
  } catch (const HarnessError& error) {
    throw unwritable(error.what());
  }
}

void OutputFolder::remove_recorded(off_t from) {
  std::vector<std::pair<std::string, fs::path>> written;
  std::istringstream manifest(read_file(path_ / kManifest).substr(from));
  for (std::string stamp, entry;
       std::getline(manifest, stamp, '\0') && std::getline(manifest, entry, '\0').good();) {
    written.emplace_back(stamp, entry);
  }
  std::ranges::reverse(written);

  const fs::path root = fs::canonical(path_);
  for (const auto& [stamp, relative] : written) {
    // A path that now leads elsewhere, through a link or otherwise, is no longer ours. Neither is
    // a folder that the user has put a file in, and removing that one fails.
    const fs::path entry = root / relative;
    std::error_code kept;
    if (relative.is_relative() && fs::canonical(entry, kept) == entry &&
        (stamp == kAnyContent || stamp == stamp_of(entry))) {
      fs::remove(entry, kept);
    }
  }
  if (::ftruncate(manifest_.get(), from) != 0) throw_errno("cannot cut " + std::string(kManifest));
}

void OutputFolder::record(std::string_view stamp, const fs::path& relative) {
  write_all(manifest_, fmt::format("{1}{0}{2}{0}", '\0', stamp, relative.string()),
            path_ / kManifest);
}

void OutputFolder::copy(const fs::directory_entry& entry, const fs::path& relative) {
  const fs::path target = path_ / relative;
  try {
    if (entry.is_directory()) {
      fs::create_directory(target);
    } else {
      const bool may_be_whole =
          entry.path().extension() != ".log" && kept_bytes_ < kRoomForWholeBytes;
      copy_without_secrets(entry, target, !may_be_whole || entry.file_size() > kLongestWholeBytes);
      kept_bytes_ += fs::file_size(target);
    }
    record(stamp_of(target), relative);
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove(target, ignored);
    throw;
  }
}

std::string OutputFolder::keep(const std::string& id, const fs::path& case_folder) {
  const off_t recorded = ::lseek(manifest_.get(), 0, SEEK_END);
  // Half a copy is of no use, and on a full disk it takes the room that the results need.
  const auto give_up = [&](std::string_view why) {
    remove_recorded(recorded);
    return HarnessError(
        fmt::format("cannot copy the logs of {} to {}: {}", id, path_.string(), why));
  };
  try {
    std::string name = unused_name(path_, id);
    copy(fs::directory_entry(case_folder), name);
    for (const fs::directory_entry& entry : readable_entries(case_folder)) {
      copy(entry, name / entry.path().lexically_relative(case_folder));
    }
    return name;
  } catch (const fs::filesystem_error& error) {
    throw give_up(error.code().message());
  } catch (const HarnessError& error) {
    throw give_up(error.what());
  }
}

void OutputFolder::write(const Results& results) const try {
  replace_file(path_ / kResultsFile, results_json(results));
  replace_file(path_ / kJunitFile, junit_xml(results));
} catch (const HarnessError&) {
  // This is the write that was to take an earlier run's verdict away.
  std::error_code ignored;
  for (const char* file : {kResultsFile, kJunitFile}) {
    if (results.cases.empty()) fs::remove(path_ / file, ignored);
  }
  throw;
}

void OutputFolder::restore_earlier_results() const {
  if (!earlier_results_.empty()) replace_file(path_ / kResultsFile, earlier_results_);
}

void OutputFolder::note_working_folder() const {
  replace_file(path_ / kWorkingFolderFile, fs::relative(fs::current_path(), path_).string());
}

std::optional<fs::path> working_folder_of(const fs::path& results_file) {
  constexpr std::size_t kLongestPath = 4096;
  const fs::path out = fs::absolute(results_file).parent_path();
  if (std::error_code absent; !fs::is_regular_file(out / kWorkingFolderFile, absent)) {
    return std::nullopt;
  }
  return fs::weakly_canonical(out / read_at_most(out / kWorkingFolderFile, kLongestPath));
}

std::vector<std::string> withdraw_verdict(const fs::path& out, const std::string& reason) {
  const bool has_results = starts_with(out / kResultsFile, kResultsJsonStart);
  const bool has_junit = starts_with(out / kJunitFile, kJunitStart);
  const Descriptor manifest = has_results || has_junit ? hold(out) : Descriptor();
  if ((has_results || has_junit) && !manifest.is_open()) return {};

  Results refusal;
  refusal.shortfalls = {"the run was refused: " + reason};
  if (has_junit) {
    fs::remove(out / kJunitFile);  // First, since a full disk may not take the new one.
    replace_file(out / kJunitFile, junit_xml(refusal));
  }
  std::vector<std::string> notes = retire_reports(out);
  if (!has_results) return notes;
  Results results = read_results(out);
  // A run that was refused after it had begun has said so itself.
  if (results.cases.empty() && !results.complete) return notes;
  std::erase_if(results.shortfalls, is_withdrawal);
  results.shortfalls.push_back(std::string(kWithdrawn) + reason);
  hide_secrets_in_stored(results);
  for (CaseResult& result : results.cases) {
    if (result.logs && !fs::exists(out / *result.logs)) result.logs.reset();
  }
  replace_file(out / kResultsFile, results_json(results));
  return notes;
}

bool is_withdrawal(const std::string& shortfall) { return shortfall.starts_with(kWithdrawn); }

}  // namespace rankcheck
