// A file is the script's own if the journal's folder has a mark with its identity, and otherwise
// the user's, however young it is. Only the user's files are copied.
#include "harness/rank/shim/journal.h"

#include <linux/fs.h>
#include <sys/file.h>

#include <cstring>

#include "harness/rank/shim/originals.h"

namespace rankcheck::originals {
namespace {

Path mark_of(Action action, const Place& place) {
  Path mark;
  print(mark, "%s/%c%s", settings().journal.data(), static_cast<char>(action),
        identity_of(place.status).data());
  return mark;
}

bool has_mark(Action action, const Place& place) {
  return place.exists() && ::access(mark_of(action, place).data(), F_OK) == 0;
}

void set_mark(Action action, const Place& place) {
  const OpenFile mark(AT_FDCWD, mark_of(action, place).data(), O_WRONLY | O_CREAT);
}

bool is_scripts(const Place& place) { return has_mark(Action::made, place); }
bool is_folder(const Place& place) { return S_ISDIR(place.status.stx_mode); }
bool is_on(const char* path) { return settings().has_journal() && path != nullptr; }
bool refuse(const Place& place) {
  return originals::refuse(place.path.data(), std::strerror(errno));
}

/// `shm_open` and `shm_unlink` do not come through the shim, but `ftruncate` does.
bool is_shared_memory(const Place& place) {
  const char* const name = below("/dev/shm", place.path.data());
  return name != nullptr && std::strchr(name + 1, '/') == nullptr && !is_scripts(place) &&
         S_ISREG(place.status.stx_mode) && place.status.stx_size == 0;
}

bool is_left_alone(const Place& place) {
  Path path;  // With a last slash, a folder counts as being within itself.
  if (place.path[0] == '\0' || !print(path, "%s/", place.path.data())) return true;
  const char* name = path.data();
  if (const char* const in_scratch = below(settings().scratch.data(), name)) {
    name = below(kCheckoutFolder, in_scratch + 1);
    if (name == nullptr) return true;
  }
  if (below(settings().out.data(), path.data()) != nullptr || is_shared_memory(place)) return true;
  // A cache in a folder that the script has made must go with that folder.
  return is_cache(name) && !is_scripts(place.parent());
}

}  // namespace

FileChange::~FileChange() {
  if (entries_ < 0) return;
  const int saved = errno;
  ::flock(entries_, LOCK_UN);  // Closing would not do, if another thread has forked meanwhile.
  ::close(entries_);
  ::pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
  errno = saved;
}

bool FileChange::lock() {
  if (entries_ >= 0) return true;
  Path path;
  if (!print(path, "%s/%s", settings().journal.data(), kEntriesFile)) return false;
  entries_ = static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path.data(),
                                        O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (entries_ < 0) return false;
  // A handler that opened a file would wait for this lock for ever.
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &signals_);
  while (::flock(entries_, LOCK_EX) != 0 && errno == EINTR) continue;
  lasting_size_ = ::lseek(entries_, 0, SEEK_END);
  return true;
}

/// Takes the lock if so. Another process may have changed the place until then.
bool FileChange::is_noted(const Place& place) {
  if (is_left_alone(place)) return false;
  lock();  // If that fails, so does the first entry.
  return true;
}

bool FileChange::note(Action action, const Place& place, const char* other) const {
  const struct statx& status = place.status;
  std::array<char, (2 * PATH_MAX) + 256> entry = {};
  const int size = std::snprintf(
      entry.data(), entry.size(), "%c%c%s%c%s%c%s%c%u%c%llu%c%lld%c%u%c", static_cast<char>(action),
      0, place.path.data(), 0, other, 0, identity_of(status).data(), 0, unsigned{status.stx_mode},
      0, status.stx_size, 0, status.stx_mtime.tv_sec, 0, status.stx_mtime.tv_nsec, 0);
  const off_t start = ::lseek(entries_, 0, SEEK_END);
  errno = ENOSPC;  // A short write sets none.
  if (::syscall(SYS_write, entries_, entry.data(), size) == size) return true;
  refuse(place);
  ::syscall(SYS_ftruncate, entries_, start);
  return false;
}

/// Only the state before the first such change matters.
bool FileChange::note_once(Action action, const Place& place) {
  if (!place.exists() || is_scripts(place) || has_mark(action, place) ||
      has_mark(Action::overwritten, place)) {
    return true;
  }
  if (action == Action::overwritten && !copy_once(place)) return refuse(place);
  if (!note(action, place)) return false;
  set_mark(action, place);
  lasting_size_ = ::lseek(entries_, 0, SEEK_END);
  return true;
}

/// Even a folder of the script's is noted, as a file of the user's may have passed through it.
bool FileChange::note_removal(const Place& place) {
  if (!place.exists() || (is_scripts(place) && !is_folder(place))) return true;
  if (S_ISREG(place.status.stx_mode) && !copy_once(place)) return refuse(place);
  Path target = {};
  if (S_ISLNK(place.status.stx_mode) &&
      ::readlink(place.path.data(), target.data(), target.size() - 1) < 0) {
    return refuse(place);
  }
  return note(Action::removed, place, target.data());
}

bool FileChange::note_making(const Place& place, int folder, const char* path) {
  new_folder_ = folder;
  new_path_ = path;
  return note_once(Action::touched, place.parent()) &&
         (place.exists() || note(Action::making, place));  // It exists if it is a dangling link.
}

bool FileChange::opens(int folder, const char* path, int flags) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
  const bool appends = (flags & (O_APPEND | O_TRUNC)) == O_APPEND;
  const bool creates = (flags & O_CREAT) != 0;
  if (writes && !keep(folder, path, appends ? Change::append : Change::overwrite)) return false;
  if (!is_on(path) || !(writes || creates)) return true;
  // Opening a pipe may take any time, so it must not hold the lock.
  const Place seen(folder, path, Links::follow);
  if ((seen.exists() ? !S_ISREG(seen.status.stx_mode) : !creates) || !is_noted(seen)) return true;
  const Place place(folder, path, Links::follow);
  if (!place.exists()) {
    new_links_ = Links::follow;
    return note_making(Place(folder, path, Links::keep), folder, path);
  }
  if (!writes || (creates && (flags & O_EXCL) != 0)) return true;
  return note_once(appends ? Action::appended : Action::overwritten, place);
}

bool FileChange::makes(int folder, const char* path) {
  if (!is_on(path) || !is_noted(Place(folder, path, Links::keep))) return true;
  const Place place(folder, path, Links::keep);
  return place.exists() || note_making(place, folder, path);
}

bool FileChange::links(int folder, const char* path) {
  is_new_file_ = false;
  return makes(folder, path);
}

bool FileChange::touches(int folder, const char* path, Links links) {
  if (!is_on(path) || !is_noted(Place(folder, path, links))) return true;
  return note_once(Action::touched, Place(folder, path, links));
}

bool FileChange::removes(int folder, const char* path) {
  if (!keep(folder, path, Change::unlink)) return false;
  if (!is_on(path) || !is_noted(Place(folder, path, Links::keep))) return true;
  const Place place(folder, path, Links::keep);
  return !place.exists() || (note_once(Action::touched, place.parent()) && note_removal(place));
}

/// The file that is moved is kept too, as the script may go on to overwrite it under its new name.
bool FileChange::renames(int from_folder, const char* from, int folder, const char* path,
                         unsigned flags) {
  if (!keep(from_folder, from, Change::unlink) || !keep(folder, path, Change::unlink)) return false;
  if (!is_on(from) || !is_on(path)) return true;
  const bool notes_source = is_noted(Place(from_folder, from, Links::keep));
  const bool notes_target = is_noted(Place(folder, path, Links::keep));
  if (!notes_source && !notes_target) return true;
  const Place source(from_folder, from, Links::keep);
  const Place target(folder, path, Links::keep);
  // Renaming a file to one of its own names does nothing.
  if (!source.exists() || identity_of(source.status) == identity_of(target.status)) return true;
  if (notes_source && !note_once(Action::touched, source.parent())) return false;
  if (notes_target && !note_once(Action::touched, target.parent())) return false;
  if ((flags & RENAME_EXCHANGE) != 0) return note(Action::exchanged, source, target.path.data());
  if (notes_target && !note_removal(target)) return false;
  if (!is_folder(source)) {
    if (!notes_target) return note_removal(source);
    if (is_scripts(source)) {
      Place moved = source;
      moved.path = target.path;
      return note(Action::made, moved);
    }
    if (notes_source && S_ISREG(source.status.stx_mode) && !copy_once(source))
      return refuse(source);
  }
  return note(Action::renamed, source, target.path.data());
}

bool FileChange::replaces_unseen(const char* path) {
  if (!keep(AT_FDCWD, path, Change::overwrite)) return false;
  if (!is_on(path) || !is_noted(Place(AT_FDCWD, path, Links::keep))) return true;
  const Place place(AT_FDCWD, path, Links::keep);
  if (place.exists() && !S_ISREG(place.status.stx_mode) && !S_ISLNK(place.status.stx_mode)) {
    return true;
  }
  return note_once(Action::touched, place.parent()) && note_removal(place) &&
         note(Action::making, place);
}

void FileChange::has_made(const char* path) {
  if (!is_on(path) || !is_noted(Place(AT_FDCWD, path, Links::keep))) return;
  new_path_ = path;
  ended(0);
}

int FileChange::ended(int result) {
  if (entries_ < 0) return result;
  const int saved = errno;
  if (result < 0) {
    ::syscall(SYS_ftruncate, entries_, lasting_size_);
  } else if (new_path_ != nullptr) {
    const Place place(new_folder_, new_path_, new_links_);
    if (place.exists() && note(Action::made, place) && is_new_file_) set_mark(Action::made, place);
  }
  errno = saved;
  return result;
}

}  // namespace rankcheck::originals

[[gnu::visibility("default")]] bool rankcheck_keep_original(const char* path) {
  return rankcheck::originals::FileChange().replaces_unseen(path);
}
