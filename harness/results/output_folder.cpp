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
#include "harness/results/results_file.h"
#include "harness/support/errors.h"
#include "harness/support/large_files.h"

namespace rankcheck {
namespace {

/// A stamp and then a path within the folder, each ended by a NUL, parents first. The name carries
/// the version.
constexpr const char* kManifest = ".rankcheck-written-2";
constexpr const char* kJunitFile = "junit.xml";

/// How `rankcheck report` begins its files.
constexpr std::string_view kReportStart = "<!-- Written by rankcheck report. -->\n";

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
  if (fs::is_regular_file(file)) std::ifstream(file).read(start.data(), std::ssize(start));
  return start == wanted;
}

void refuse_foreign(const fs::path& file, std::string_view our_start) {
  if (!fs::exists(fs::symlink_status(file)) || starts_with(file, our_start)) return;
  throw UsageError(fmt::format("{} is not as rankcheck wrote it; move it, or pass another --out",
                               file.string()));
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
    manifest_ = open_file(path_ / kManifest, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW);
    // Some cluster file systems have no locks, and fail in other ways.
    if (::flock(manifest_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw unwritable("another run is using it; give each its own --out");
    }
    remove_recorded(0);
    // What `replace_file` leaves if it is killed.
    for (const char* file : {kResultsFile, kJunitFile}) {
      record(kAnyContent, fmt::format("{}.{}.partial", file, ::getpid()));
    }
    for (const char* report : {"report.html", "summary.md"}) {  // They have an earlier verdict.
      if (starts_with(path_ / report, kReportStart)) fs::remove(path_ / report);
    }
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
      if (entry.file_size() <= (may_be_whole ? kLongestWholeBytes : 2 * kKeptEndBytes)) {
        fs::copy_file(entry, target);
      } else {
        copy_ends(entry, target);
      }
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

}  // namespace rankcheck
