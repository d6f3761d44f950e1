#include "harness/backends/stand_ins/reports.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "harness/trace/gpu_variables.h"

namespace rankcheck::stand_ins {
namespace {

using Line = nlohmann::ordered_json;

constexpr std::size_t kMostFrames = 96;

struct Reports {
  std::mutex mutex;
  std::string path;
  std::set<std::size_t> written;  ///< Hashes, since a race comes again at every step.
};

Reports& reports() {
  static Reports& instance = *new Reports;  // Other threads use it while the process exits.
  return instance;
}

std::atomic<SitePtr (*)()> site_source = nullptr;

std::string text_of(const Line& line) {
  return line.dump(-1, ' ', false, Line::error_handler_t::replace);
}

/// With no file, as under `virtual_gpus.install` alone, `summary` goes to standard error.
void write(Line line, const std::string& summary) {
  line["pid"] = ::getpid();
  const std::string text = text_of(line) + "\n";
  const std::scoped_lock lock(reports().mutex);
  if (!reports().written.insert(std::hash<std::string>()(text)).second) return;
  const char* const path =
      reports().path.empty() ? std::getenv(kGpuReportsVariable) : reports().path.c_str();
  if (path == nullptr) {
    if (!summary.empty()) std::fprintf(stderr, "rankcheck: %s\n", summary.c_str());
    return;
  }
  const int file = ::open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (::write(file, text.data(), text.size()) != std::ssize(text) && !summary.empty()) {
    // The command would pass a run that it has heard nothing bad of.
    std::fprintf(stderr, "rankcheck: cannot write to %s that %s\n", path, summary.c_str());
    std::_Exit(125);
  }
  ::close(file);
}

Line describe(const Work& work) {
  Line frames = Line::array();
  for (const Frame& frame : work.site ? work.site->frames() : std::vector<Frame>()) {
    if (frames.size() == kMostFrames) break;
    frames.push_back({{"file", frame.file}, {"line", frame.line}, {"function", frame.function}});
  }
  return {{"name", work.name}, {"is_nccl", work.is_nccl}, {"frames", frames}};
}

Line describe(const Work& work, const Access& access) {
  Line line = describe(work);
  line["writes"] = access.writes;
  line["dtype"] = access.dtype;
  line["shape"] = std::vector(access.shape.begin(), access.shape.begin() + access.dimensions);
  return line;
}

Line describe(const Use& use) {
  Line line = describe(*use.work, *use.access);
  line["is_on_host"] = use.stream == Use::kHost;
  line["is_freed"] = use.is_freed;
  return line;
}

}  // namespace

void set_report_file(const std::string& path) {
  const std::scoped_lock lock(reports().mutex);
  reports().path = path;
}

void set_site_source(SitePtr (*source)()) { site_source = source; }

SitePtr current_site() {
  const auto source = site_source.load();
  return source == nullptr ? nullptr : source();
}

void report_race(const Race& race) {
  write({{"event", "race"}, {"earlier", describe(race.earlier)}, {"later", describe(race.later)}},
        std::string(race.later.work->name) + " races with " + std::string(race.earlier.work->name) +
            "; `rankcheck exec` shows where");
}

void report_peak(int device, std::size_t bytes) {
  write({{"event", "peak"}, {"device", device}, {"bytes", bytes}}, "");
}

void report_unsupported(const std::string& what) {
  write({{"event", "unsupported"}, {"what", what}, {"call", describe(Work{"", current_site()})}},
        "the virtual GPUs do not support " + what);
}

std::string describe_calls(std::span<const std::shared_ptr<const Work>> calls) {
  Line all = Line::array();
  for (const auto& call : calls) {
    all.push_back(call->accesses.empty() ? describe(*call) : describe(*call, call->accesses[0]));
  }
  return text_of(all);
}

}  // namespace rankcheck::stand_ins
