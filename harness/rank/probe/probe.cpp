#include "harness/rank/probe/probe.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <cstdio>

#include "harness/backends/virtual/stand_ins.h"
#include "harness/backends/virtual/unsupported.h"
#include "harness/rank/probe/collectives.h"
#include "harness/rank/shim/shim.h"
#include "harness/trace/gpu_variables.h"
#include "harness/trace/trace.h"

namespace rankcheck {
namespace {

Probe* running_probe = nullptr;

std::string dtype_name(const at::Tensor& tensor) {
  return std::string(c10::getDtypeNames(tensor.scalar_type()).first);
}

/// May be `tensor` itself.
at::Tensor on_host(const at::Tensor& tensor) {
  const bool is_plain = tensor.is_cpu() && tensor.layout() == at::kStrided &&
                        !tensor.unsafeGetTensorImpl()->is_python_dispatch();
  if (is_plain && tensor.is_contiguous()) return tensor;
  const virtual_gpus::Unobserved unobserved;
  const at::Tensor plain = tensor.detach();
  return (plain.is_sparse() ? plain.to_dense() : plain).cpu().contiguous();
}

void observe_write(int folder, const char* path) {
  try {
    const fs::path base = folder == AT_FDCWD ? "." : fmt::format("/proc/self/fd/{}", folder);
    running_probe->record_write(base / path);
  } catch (const std::exception& error) {  // It must not unwind through libc's callers.
    fmt::print(stderr, "rankcheck: cannot record the write of {}: {}\n", path, error.what());
  }
}

/// Returns false if the shim is not loaded.
bool watch_writes() {
  void* entry = ::dlsym(RTLD_DEFAULT, "rankcheck_observe_writes");
  if (entry == nullptr) return false;
  reinterpret_cast<decltype(&rankcheck_observe_writes)>(entry)(observe_write);
  return true;
}

}  // namespace

Json roomy_object() {
  constexpr std::size_t kKeys = 10;
  Json object = Json::object();
  object.get_ref<Json::object_t&>().reserve(kKeys);
  return object;
}

Json describe(const at::Tensor& tensor) {
  Json entry = roomy_object();
  entry["dtype"] = dtype_name(tensor);
  entry["shape"] = tensor.sizes();
  entry["device"] = tensor.device().str();
  return entry;
}

Probe::Probe(const fs::path& launch_folder, int rank)
    : writer_(RankFiles(launch_folder, rank)),
      files_(fs::absolute(launch_folder), rank),
      checkpoints_(fs::canonical(checkpoints_folder(launch_folder))) {}

Probe& Probe::start(const fs::path& launch_folder, int rank,
                    const std::vector<at::Device>& devices) {
  TORCH_INTERNAL_ASSERT(running_probe == nullptr, "the probe is running already");
  running_probe = new Probe(launch_folder, rank);
  Json names = Json::array();
  for (const at::Device device : devices) names.push_back(device.str());
  running_probe->record(
      "start", {{"format", kTraceFormat}, {"devices", names}, {"watches_files", watch_writes()}});
  watch_collectives(*running_probe);
  if (stand_ins::Gpus* const gpus = virtual_gpus::find_stand_ins()) {
    gpus->set_report_file(launch_folder / kGpuReportsFile);
  }
  virtual_gpus::set_unsupported_handler(
      [](const std::string& what) { running_probe->record("unsupported", {{"what", what}}); });
  return *running_probe;
}

void Probe::record(std::string_view event, const Json& fields) {
  if (listener_) listener_(event, fields);
  if (event == "step") copy_reported_checkpoint();
  writer_.write(event, fields);
}

// The ranks have exchanged gradients since the report, so each has written its part of that
// checkpoint. This rank has not begun the next one, which may take its name or remove it.
void Probe::copy_reported_checkpoint() {
  const std::scoped_lock lock(mutex_);
  const fs::path folder = files_.copy(steps_done_++);
  const std::optional<fs::path> path = std::exchange(reported_, std::nullopt);
  if (!path || path->empty() || *path->begin() == "..") return;
  std::error_code ignored;  // The checks miss the copy only if the original has gone too.
  fs::create_directories((folder / *path).parent_path(), ignored);
  fs::copy(checkpoints_ / *path, folder / *path, fs::copy_options::recursive, ignored);
}

Json Probe::capture(const at::Tensor& tensor) {
  const at::Tensor host = on_host(tensor);
  Json entry = describe(tensor);
  entry["bytes"] = store({static_cast<const char*>(host.const_data_ptr()), host.nbytes()});
  return entry;
}

void Probe::record_forward(const Samples& batch, const at::Tensor& weight,
                           const ModelOutput& output, bool training, const Json& more_fields) {
  const at::Tensor ids = on_host(batch.ids);
  const auto* first = ids.const_data_ptr<std::int64_t>();
  Json fields = {{"training", training},
                 {"ids", Ids(first, first + ids.numel())},
                 {"loss", capture(output.loss)},
                 {"batch_device", batch.inputs.device().str()},
                 {"weight_device", weight.device().str()},
                 {"weight_dtype", dtype_name(weight)},
                 {"logits_dtype", dtype_name(output.logits)}};
  fields.update(more_fields);
  record("forward", fields);
}

void Probe::record_claim(std::string_view name, const at::Tensor& value) {
  record("claim", {{"name", name}, {"value", capture(value)}});
}

fs::path Probe::within_checkpoints(const fs::path& path) const {
  fs::path whole = fs::weakly_canonical(fs::absolute(path));
  if (!whole.has_filename()) whole = whole.parent_path();
  return whole.lexically_relative(checkpoints_);
}

void Probe::record_checkpoint(const fs::path& path) {
  const fs::path inside = within_checkpoints(path);
  record("checkpoint", {{"path", inside.string()}});
  const std::scoped_lock lock(mutex_);
  if (!reported_) reported_ = inside;
}

void Probe::record_write(const fs::path& path) {
  const fs::path inside = within_checkpoints(path);
  if (!inside.empty() && *inside.begin() != "..") record("write", {{"path", inside.string()}});
}

}  // namespace rankcheck
