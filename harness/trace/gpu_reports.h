// What the processes on virtual GPUs have reported. backends/stand_ins/reports.h writes most of it,
// and python/rankcheck/_exec the rest.
#pragma once

#include <cstdint>
#include <ios>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/support/files.h"
#include "harness/support/json.h"
#include "harness/trace/gpu_variables.h"

namespace rankcheck {

struct PythonFrame {
  std::string file;
  int line = 0;
  std::string function = {};
};

/// A kernel, a copy or an NCCL call, with one of its tensors.
struct GpuCall {
  std::string name;
  std::vector<PythonFrame> frames = {};  ///< The innermost first.
  bool is_nccl = false;
  bool writes = false;
  std::string dtype = {};
  std::vector<std::int64_t> shape = {};
  bool is_on_host = false;  ///< It is the host's own use of pinned memory.
  bool is_freed = false;    ///< The tensor has been freed since.
};

struct GpuRace {
  GpuCall earlier;
  GpuCall later;
};

struct GpuRefusal {
  std::string what;  ///< Completes "the virtual GPUs do not support ...".
  GpuCall call = {};
};

/// A rank has stood still for a while, in a wait for other ranks.
struct GpuStall {
  std::vector<PythonFrame> frames = {};
  bool is_on_gpu = false;     ///< It waits for a stream or in NCCL, and not in Gloo or a store.
  bool is_in_triton = false;  ///< Its interpreter runs on the host, once the stream is idle.
  std::vector<GpuCall> calls = {};  ///< Those of NCCL that have not ended.
};

/// A process under `exec` that has called `init_process_group`.
struct GpuRank {
  int pid = 0;
  std::string job;  ///< The same for the ranks that are to meet.
  int rank = 0;
  int size = 1;
  std::optional<GpuStall> stall = {};
};

struct GpuReports {
  std::vector<GpuRace> races = {};
  std::vector<GpuRefusal> refusals = {};
  std::optional<std::string> failure = {};  ///< Why a process has had no virtual GPUs at all.
  std::map<int, std::map<int, std::int64_t>> peak_bytes = {};  ///< By device and process.
  std::vector<GpuRank> ranks = {};                             ///< The oldest first.
  std::map<fs::path, std::streamoff> offsets = {};

  /// Adds the whole lines that the file has got since the last call. It need not exist.
  void read_more(const fs::path& file);
};

}  // namespace rankcheck
