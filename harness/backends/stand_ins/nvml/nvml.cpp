// The little of NVML that torch's allocator asks for, and crashes without. torch loads NVML by its
// name, so this is a library of its own. It knows of no fabric, no links and no other processes.

// NOLINTBEGIN(readability-identifier-naming): these are NVML's names.
extern "C" {

constexpr int kNvmlNotSupported = 3;

int nvmlInit_v2() { return 0; }
int nvmlDeviceGetGpuFabricInfoV() { return 0; }
int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNvmlNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNvmlNotSupported; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* /*id*/, void** device) {
  *device = nullptr;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses(void* /*device*/, unsigned* count) {
  *count = 0;
  return 0;
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = 13090;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
