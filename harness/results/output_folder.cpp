#include "harness/results/output_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <vector>

#include "harness/results/junit.h"
#include "harness/results/results_file.h"
#include "harness/support/errors.h"

namespace rankcheck {
namespace {

/// Paths within the folder, each ended by a NUL, parents first. The name carries the version.
constexpr const char* kManifest = ".rankcheck-written-1";
constexpr const char* kJunitFile = "junit.xml";

/// How `rankcheck report` begins its files.
constexpr std::string_view kReportStart = "<!-- Written by rankcheck report. -->\n";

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
    remove_earlier_cases();
    for (const char* report : {"report.html", "summary.md"}) {  // They have an earlier verdict.
      if (starts_with(path_ / report, kReportStart)) fs::remove(path_ / report);
    }
  } catch (const fs::filesystem_error& error) {
    throw unwritable(error.code().message());
  } catch (const HarnessError& error) {
    throw unwritable(error.what());
  }
}

void OutputFolder::remove_earlier_cases() {
  std::vector<fs::path> written;
  std::istringstream manifest(read_file(path_ / kManifest));
  for (std::string entry; std::getline(manifest, entry, '\0') && !manifest.eof();) {
    written.emplace_back(entry);
  }
  std::ranges::reverse(written);

  const fs::path root = fs::canonical(path_);
  for (const fs::path& relative : written) {
    // A path that now leads elsewhere, through a link or otherwise, is no longer ours. Neither is
    // a folder that the user has put a file in, and removing that one fails.
    const fs::path entry = root / relative;
    std::error_code kept;
    if (relative.is_relative() && fs::canonical(entry, kept) == entry) fs::remove(entry, kept);
  }
  if (::ftruncate(manifest_.get(), 0) != 0) throw_errno("cannot empty " + std::string(kManifest));
}

void OutputFolder::record(const fs::path& relative) {
  write_all(manifest_, relative.string() + '\0', path_ / kManifest);
}

std::string OutputFolder::keep(const std::string& id, const fs::path& case_folder) {
  try {
    std::string name = id;
    for (int copy = 2; fs::exists(fs::symlink_status(path_ / name)); ++copy) {
      name = fmt::format("{}-{}", id, copy);
    }
    record(name);
    fs::create_directory(path_ / name);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(
             case_folder, fs::directory_options::skip_permission_denied)) {
      // A trainer may leave links, sockets or unreadable files, which tell a reader nothing.
      if (entry.is_symlink() || !(entry.is_directory() || entry.is_regular_file()) ||
          ::access(entry.path().c_str(), R_OK) != 0) {
        continue;
      }
      const fs::path relative = name / entry.path().lexically_relative(case_folder);
      record(relative);
      if (entry.is_directory()) {
        fs::create_directory(path_ / relative);
      } else {
        fs::copy_file(entry, path_ / relative);
      }
    }
    return name;
  } catch (const fs::filesystem_error& error) {
    throw HarnessError(fmt::format("cannot copy the logs of {} to {}: {}", id, path_.string(),
                                   error.code().message()));
  }
}

void OutputFolder::write(const Results& results) const {
  replace_file(path_ / kResultsFile, results_json(results));
  replace_file(path_ / kJunitFile, junit_xml(results));
}

}  // namespace rankcheck
