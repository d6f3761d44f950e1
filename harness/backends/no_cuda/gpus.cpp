#include "harness/backends/gpus.h"

#include <string>

#include "harness/backends/virtual/stand_ins.h"
#include "harness/support/errors.h"

namespace rankcheck {
namespace {

std::string why_absent() {
  if (virtual_gpus::torch_has_cuda()) {
    return "rankcheck was built without NCCL; install the CUDA headers that match this torch "
           "(pip install 'cuda-toolkit[cccl,crt]'), then run `rankcheck build --fresh` or, in a "
           "checkout, `make`";
  }
  return "this torch is CPU-only; install a CUDA build, or use the backend virtual";
}

}  // namespace

bool is_built_with_nccl() { return false; }

BackendStatus inspect_gpus() { return {.absent = why_absent(), .gpus = 0, .facts = {}}; }

std::vector<c10::Device> open_gpus(const Seat& /*seat*/) { throw HarnessError(why_absent()); }

GpuFacts describe_gpu(c10::Device /*gpu*/) { throw HarnessError(why_absent()); }

GroupPtr connect_nccl(const Rendezvous& /*rendezvous*/) { throw HarnessError(why_absent()); }

}  // namespace rankcheck
