#include <ATen/Context.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/profiler/combined_traceback.h>

#include <mutex>

#include "harness/backends/virtual/on_stand_ins/in_order.h"
#include "harness/backends/virtual/stand_ins.h"

namespace rankcheck::virtual_gpus {
namespace {

using Traceback = std::shared_ptr<torch::CapturedTraceback>;

/// Autograd's threads have few frames or none, so those of the call of `backward` follow theirs.
class PythonSite final : public stand_ins::Site {
 public:
  PythonSite(Traceback own, Traceback outer) : parts_{std::move(own), std::move(outer)} {}

  [[nodiscard]] std::vector<stand_ins::Frame> frames() const override {
    std::vector<stand_ins::Frame> frames;
    for (const Traceback& part : parts_) {
      if (!part) continue;
      const torch::SymbolizedTracebacks named = torch::symbolize({part.get()});
      for (const std::uint64_t index : named.tracebacks.at(0)) {
        const torch::unwind::Frame& frame = named.all_frames.at(index);
        frames.push_back({frame.filename, frame.lineno, frame.funcname});
      }
    }
    return frames;
  }

 private:
  std::array<Traceback, 2> parts_;
};

bool runs_python() {
  static const auto thread_state =
      reinterpret_cast<void* (*)()>(::dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState"));
  return thread_state != nullptr && thread_state() != nullptr;
}

stand_ins::SitePtr python_site() {
  struct Latest {
    std::mutex mutex;
    Traceback outside_backward;
  };
  static Latest& latest = *new Latest;
  if (!runs_python()) return nullptr;
  Traceback own =
      torch::CapturedTraceback::gather(/*python=*/true, /*script=*/false, /*cpp=*/false);
  const std::scoped_lock lock(latest.mutex);
  if (torch::autograd::get_current_node()) {
    return std::make_shared<PythonSite>(std::move(own), latest.outside_backward);
  }
  latest.outside_backward = own;
  return std::make_shared<PythonSite>(std::move(own), nullptr);
}

}  // namespace

void prepare_for_stand_ins() {
  gpus().set_site_source(python_site);
  at::globalContext().setUserEnabledCuDNN(false);
}

}  // namespace rankcheck::virtual_gpus
