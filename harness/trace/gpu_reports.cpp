#include "harness/trace/gpu_reports.h"

#include <algorithm>
#include <fstream>
#include <ranges>

namespace rankcheck {

RANKCHECK_JSON_FIELDS(PythonFrame, file, line, function)
RANKCHECK_JSON_FIELDS(GpuCall, name, frames, is_nccl, writes, dtype, shape, is_on_host, is_freed)
RANKCHECK_JSON_FIELDS(GpuRace, earlier, later)
RANKCHECK_JSON_FIELDS(GpuRefusal, what, call)
RANKCHECK_JSON_FIELDS(GpuStall, frames, is_on_gpu, is_in_triton, calls)
RANKCHECK_JSON_FIELDS(GpuRank, pid, job, rank, size)

namespace {

void add_gpu_report(GpuReports& reports, const Json& line) {
  const std::string event = line.at("event");
  const int pid = line.at("pid");
  if (event == "race") reports.races.push_back(line.get<GpuRace>());
  if (event == "unsupported") reports.refusals.push_back(line.get<GpuRefusal>());
  if (event == "unwatchable" && !reports.failure) reports.failure = line.at("why");
  if (event == "peak") line.at("bytes").get_to(reports.peak_bytes[line.at("device")][pid]);
  if (event == "rank") reports.ranks.push_back(line.get<GpuRank>());
  if (event != "stall") return;
  auto newest_first = std::views::reverse(reports.ranks);
  const auto rank = std::ranges::find(newest_first, pid, &GpuRank::pid);
  if (rank != newest_first.end()) line.at("stall").get_to(rank->stall);
}

}  // namespace

void GpuReports::read_more(const fs::path& file) {
  std::ifstream stream(file);
  std::streamoff& offset = offsets[file];
  stream.seekg(offset);
  for (std::string line; std::getline(stream, line) && !stream.eof(); offset = stream.tellg()) {
    try {
      add_gpu_report(*this, Json::parse(line));
    } catch (const Json::exception&) {
      refusals.push_back({"a run in which their report, " + file.string() + ", is damaged"});
    }
  }
}

}  // namespace rankcheck
