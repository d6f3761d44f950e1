#include "harness/support/large_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "harness/support/errors.h"

namespace rankcheck {

void punch_hole(const fs::path& file, std::uintmax_t begin, std::uintmax_t end) {
  if (end <= begin) return;
  const Descriptor open(::open(file.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW));
  ::fallocate(open.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(begin),
              static_cast<off_t>(end - begin));
}

std::uintmax_t hollow_log(const fs::path& log) {
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(log, absent);
  if (absent) return 0;
  // In whole units, so that most calls find nothing more to free.
  const std::uintmax_t units = size / kKeptEndBytes;
  if (units > 2) punch_hole(log, kKeptEndBytes, (units - 1) * kKeptEndBytes);
  return size;
}

std::string read_at_most(const fs::path& file, std::uintmax_t max_bytes) {
  const auto too_long = [&] {
    return HarnessError(
        fmt::format("{} is too long: the limit is {} bytes", file.string(), max_bytes));
  };
  std::error_code has_no_size;  // Such as a pipe.
  if (fs::file_size(file, has_no_size) > max_bytes && !has_no_size) throw too_long();
  const Descriptor source = open_file(file, O_RDONLY);
  std::string bytes;
  std::array<char, 65536> block{};
  while (const ssize_t count = ::read(source.get(), block.data(), block.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_errno("cannot read " + file.string());
    if (bytes.size() + count > max_bytes) throw too_long();
    bytes.append(block.data(), count);
  }
  return bytes;
}

}  // namespace rankcheck
