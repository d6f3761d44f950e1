#include "reference_trainer/checkpointer.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace reference {
namespace {

namespace fs = std::filesystem;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void require(bool succeeded, std::string_view action, const fs::path& path) {
  if (succeeded) return;
  const std::error_code cause(errno, std::generic_category());
  throw std::system_error(cause, fmt::format("Cannot {} {}", action, path.string()));
}

std::vector<char> read_whole(const fs::path& path) {
  std::vector<char> bytes(fs::file_size(path));
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  require(file && std::fread(bytes.data(), 1, bytes.size(), file.get()) == bytes.size(), "read",
          path);
  return bytes;
}

void replace_all(std::string& text, std::string_view field, const std::string& value) {
  for (auto at = text.find(field); at != std::string::npos; at = text.find(field, at)) {
    text.replace(at, field.size(), value);
  }
}

}  // namespace

void write_durably(const fs::path& path, const std::vector<char>& bytes) {
  const File file(std::fopen(path.c_str(), "wb"), std::fclose);
  require(file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
              std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0,
          "write", path);
}

Checkpointer::Checkpointer(rankcheck::Job job, World world)
    : job_(std::move(job)), world_(std::move(world)) {}

bool Checkpointer::is_due(const Progress& progress) const {
  if (!job_.checkpoint) return false;
  const int every_steps = job_.checkpoint->every_steps;
  return progress.steps % (every_steps > 0 ? every_steps : job_.steps_per_epoch()) == 0;
}

fs::path Checkpointer::file_name(const Progress& progress) const {
  std::string name = job_.checkpoint->name;
  replace_all(name, "{step}", std::to_string(progress.steps));
  replace_all(name, "{epoch}", std::to_string((progress.steps - 1) / job_.steps_per_epoch()));
  if (progress.val_loss) replace_all(name, "{val_loss}", fmt::format("{:.4f}", *progress.val_loss));
  return name + ".pt";
}

void Checkpointer::save(const Snapshot& snapshot, const fs::path& path) {
  if (!job_.checkpoint->background) {
    if (world_.is_main()) write(path, serialize(snapshot));
    world_.barrier();
  } else if (world_.is_main()) {
    // The snapshot refers to live tensors, so they are copied before the next step changes them.
    start_in_background([this, path, bytes = serialize(snapshot)] { write(path, bytes); });
  }
}

void Checkpointer::finish() {
  if (running_.valid()) running_.get();
}

void Checkpointer::start_in_background(std::function<void()> work) {
  finish();
  running_ = std::async(std::launch::async, std::move(work));
}

// A rename within one folder is atomic, so `path` never names a half-written file.
void Checkpointer::write(const fs::path& path, const std::vector<char>& bytes) const {
  const fs::path partial = path.string() + ".partial";
  fs::create_directories(path.parent_path());
  write_durably(partial, bytes);
  fs::rename(partial, path);
}

Snapshot Checkpointer::load(const fs::path& path) const { return deserialize(read_whole(path)); }

}  // namespace reference
