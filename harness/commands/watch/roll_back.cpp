// The entries are undone from the last to the first, so each finds the files as its call left them.
// Where it finds something else, somebody else has been at work, and their file stays.
#include "harness/commands/watch/roll_back.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <map>
#include <ranges>

#include "harness/rank/shim/journal.h"
#include "harness/rank/shim/originals.h"
#include "harness/support/errors.h"
#include "harness/support/text.h"

namespace rankcheck::watch {
namespace {

using originals::Action;

constexpr const char* kTaken = "something that the script was not seen to make is in its place";

struct Entry {
  Action action;
  fs::path path;
  fs::path other;
  // Of the file, before the change.
  std::string identity;
  mode_t mode;
  std::uintmax_t size;
  timespec modified;
};

std::vector<Entry> read_entries(const fs::path& journal) {
  std::ifstream file(journal / originals::kEntriesFile);
  std::vector<Entry> entries;
  std::array<std::string, 8> fields;
  const auto read = [&](std::string& field) { return std::getline(file, field, '\0').good(); };
  while (std::ranges::all_of(fields, read)) {
    const auto number = [&](int index) { return parse_number<long>(fields.at(index)).value_or(0); };
    Entry entry{.action = static_cast<Action>(fields[0][0]),
                .path = fields[1],
                .other = fields[2],
                .identity = fields[3],
                .mode = static_cast<mode_t>(number(4)),
                .size = static_cast<std::uintmax_t>(number(5)),
                .modified = {.tv_sec = number(6), .tv_nsec = number(7)}};
    if (entry.action == Action::made && !entries.empty() &&
        entries.back().action == Action::making && entries.back().path == entry.path) {
      entries.pop_back();
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

/// Empty if nothing is there.
std::string identity_at(const fs::path& path) {
  struct statx status = {};
  const int result = ::statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW,
                             STATX_BASIC_STATS | STATX_BTIME, &status);
  return result == 0 ? originals::identity_of(status).data() : "";
}

bool is_there(const fs::path& path) { return !identity_at(path).empty(); }
bool is_folder(const fs::path& path) { return fs::is_directory(fs::symlink_status(path)); }

/// Only its owner may set these, and a script may well write to the files of others.
void restore_mode_and_time(const Entry& entry) {
  if (struct stat now = {}; ::lstat(entry.path.c_str(), &now) == 0 && !S_ISLNK(now.st_mode) &&
                            now.st_mode != entry.mode) {
    ::chmod(entry.path.c_str(), entry.mode & ALLPERMS);
  }
  const std::array times = {timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT}, entry.modified};
  ::utimensat(AT_FDCWD, entry.path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

void make_writable(const fs::path& path) {
  std::error_code is_not_ours;
  fs::permissions(path, fs::perms::owner_write, fs::perm_options::add, is_not_ours);
}

class Undoer {
 public:
  explicit Undoer(fs::path notes) : notes_(std::move(notes)) {}

  /// Throws if it cannot.
  void undo(const Entry& entry) {
    switch (entry.action) {
      case Action::making:
      case Action::made:
        return remove(entry);
      case Action::overwritten:
        return restore_content(entry);
      case Action::appended:
        return cut_back(entry);
      case Action::touched:
        if (is_same_file(entry)) restore_mode_and_time(entry);
        return;
      case Action::removed:
        return make_again(entry);
      case Action::renamed:
        return rename_back(entry);
      case Action::exchanged:
        if (!is_same_file(entry)) rename(entry.other, entry.path, RENAME_EXCHANGE);
        return;
    }
  }

 private:
  /// The path holds the entry's file, or what has been made again in its stead.
  [[nodiscard]] bool is_same_file(const Entry& entry) const { return is_at(entry.path, entry); }

  [[nodiscard]] bool is_at(const fs::path& path, const Entry& entry) const {
    const std::string found = identity_at(path);
    const auto [first, last] = remade_.equal_range(entry.identity);
    return found == entry.identity ||
           std::any_of(first, last, [&](const auto& each) { return each.second == found; });
  }

  [[nodiscard]] fs::path copy_of(const Entry& entry) const {
    return split(read_file(notes_ / entry.identity), '\0').at(1);
  }

  static void rename(const fs::path& from, const fs::path& to, unsigned flags) {
    if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags) != 0) {
      throw_errno("it is now " + from.string());
    }
  }

  /// A folder stays if somebody else has put a file into it.
  void remove(const Entry& entry) const {
    if (entry.action == Action::made ? !is_same_file(entry) : !is_there(entry.path)) return;
    if (::remove(entry.path.c_str()) == 0 || errno == ENOTEMPTY) return;
    if (errno == EACCES) make_writable(entry.path.parent_path());
    if (::remove(entry.path.c_str()) != 0) throw_errno("the script made it");
  }

  /// In place, so that the file keeps its owner and its other names.
  void restore_content(const Entry& entry) {
    if (!is_there(entry.path)) return make_again(entry);
    const fs::path copy = copy_of(entry);
    if (!is_unchanged(entry.path, copy)) {
      if (!is_same_file(entry)) throw HarnessError(kTaken);
      make_writable(entry.path);
      std::ofstream file(entry.path);
      if (fs::file_size(copy) > 0) file << std::ifstream(copy).rdbuf();
      file.close();
      if (!file || fs::file_size(entry.path) != fs::file_size(copy)) throw_errno("cannot write it");
    }
    restore_mode_and_time(entry);
  }

  void cut_back(const Entry& entry) const {
    if (!is_same_file(entry)) return;
    if (fs::file_size(entry.path) > entry.size) {
      make_writable(entry.path);
      fs::resize_file(entry.path, entry.size);
    }
    restore_mode_and_time(entry);
  }

  void make_again(const Entry& entry) {
    if (is_same_file(entry)) return;  // The process was killed just before its call.
    if (S_ISDIR(entry.mode) && is_folder(entry.path)) return;
    if (is_there(entry.path)) throw HarnessError(kTaken);
    fs::create_directories(entry.path.parent_path());
    if (S_ISDIR(entry.mode)) {
      fs::create_directory(entry.path);
    } else if (S_ISLNK(entry.mode)) {
      fs::create_symlink(entry.other, entry.path);
    } else if (S_ISREG(entry.mode)) {
      fs::copy_file(copy_of(entry), entry.path);
    } else if (!S_ISFIFO(entry.mode)) {
      return;  // A socket is of no use without the process that listened on it.
    } else if (::mkfifo(entry.path.c_str(), 0) != 0) {
      throw_errno("cannot make it");
    }
    remade_.emplace(entry.identity, identity_at(entry.path));
    restore_mode_and_time(entry);
  }

  void rename_back(const Entry& entry) {
    if (is_same_file(entry)) return;
    if (!is_at(entry.other, entry) && S_ISREG(entry.mode)) return make_again(entry);
    if (is_there(entry.path)) {
      throw HarnessError(fmt::format("it is now {}, and {}", entry.other.string(), kTaken));
    }
    fs::create_directories(entry.path.parent_path());
    rename(entry.other, entry.path, 0);
  }

  fs::path notes_;
  std::multimap<std::string, std::string> remade_;  ///< New identities, by the old one.
};

}  // namespace

// A write through `mmap` need not change the time.
bool is_unchanged(const fs::path& original, const fs::path& copy) {
  std::error_code gone;
  if (fs::last_write_time(original, gone) != fs::last_write_time(copy, gone)) return false;
  std::ifstream first(original);
  std::ifstream second(copy);
  using Bytes = std::istreambuf_iterator<char>;
  return first && second && std::equal(Bytes(first), Bytes(), Bytes(second), Bytes());
}

std::vector<std::string> roll_back(const fs::path& journal, const fs::path& notes) {
  std::vector<std::string> failures;
  const std::vector<Entry> entries = read_entries(journal);
  Undoer undoer(notes);
  for (const Entry& entry : entries | std::views::reverse) {
    try {
      undoer.undo(entry);
    } catch (const fs::filesystem_error& error) {
      failures.push_back(fmt::format("{}: {}", entry.path.string(), error.code().message()));
    } catch (const std::exception& error) {
      failures.push_back(fmt::format("{}: {}", entry.path.string(), error.what()));
    }
  }
  return failures;
}

}  // namespace rankcheck::watch
