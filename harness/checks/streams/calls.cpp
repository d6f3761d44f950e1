#include "harness/checks/streams/calls.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

namespace rankcheck {
namespace {

constexpr std::string_view kPackages = "-packages/";

bool is_plumbing(const PythonFrame& frame) {
  static const std::regex pattern(
      R"(^<frozen|/lib/python3[.0-9]*/(?!.*-packages/)|/rankcheck/(_|virtual_gpus/))");
  return std::regex_search(frame.file, pattern);
}

bool is_outside_torch(const PythonFrame& frame) {
  return !is_plumbing(frame) && frame.file.find("/torch/") == std::string::npos;
}

bool is_users(const PythonFrame& frame) {
  return !is_plumbing(frame) && frame.file.find(kPackages) == std::string::npos;
}

std::string line_of(const PythonFrame& frame) {
  std::string_view file = frame.file;
  const std::string here = fs::current_path() / "";
  if (const std::size_t at = file.rfind(kPackages); at != std::string_view::npos) {
    file.remove_prefix(at + kPackages.size());
  } else if (file.starts_with(here)) {
    file.remove_prefix(here.size());
  }
  return fmt::format("{}:{}", file, frame.line);
}

}  // namespace

std::optional<std::string> users_line(std::span<const PythonFrame> frames) {
  for (const auto fits : {is_users, is_outside_torch}) {
    const auto found = std::ranges::find_if(frames, fits);
    if (found != frames.end()) return line_of(*found);
  }
  return frames.empty() ? std::nullopt : std::optional(line_of(frames.front()));
}

std::string where_called(std::span<const PythonFrame> frames) {
  const std::optional<std::string> own = users_line(frames);
  const auto innermost = std::ranges::find_if_not(frames, is_plumbing);
  if (!own) return "";
  if (innermost == frames.end() || line_of(*innermost) == *own) return " at " + *own;
  return fmt::format(" at {}, in {}", *own, line_of(*innermost));
}

std::string tensor_of(const GpuCall& call) {
  return fmt::format("{}[{}]", call.dtype, fmt::join(call.shape, ", "));
}

}  // namespace rankcheck
