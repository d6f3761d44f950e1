// How a command sets up the virtual GPUs of all the processes under it.
#pragma once

namespace rankcheck {

inline constexpr const char* kGpuCountVariable = "_RANKCHECK_GPUS";
inline constexpr const char* kGpuBytesVariable = "_RANKCHECK_GPU_BYTES";      ///< Of each device.
inline constexpr const char* kGpuReportsVariable = "_RANKCHECK_GPU_REPORTS";  ///< A file's path.
/// Under `exec`, the folder with the hook that gives Python the kernels.
inline constexpr const char* kSiteVariable = "_RANKCHECK_SITE";

/// In the folder of a launch.
inline constexpr const char* kGpuReportsFile = "gpus.jsonl";

}  // namespace rankcheck
