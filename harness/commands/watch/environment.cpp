#include "harness/commands/watch/launch.h"
#include "harness/launch/cluster/launcher.h"
#include "harness/support/layout.h"
#include "harness/support/scratch.h"

namespace rankcheck::watch {
namespace {

// What a script that starts its own ranks finds, unless --ranks asks for several.
constexpr int kDefaultVirtualGpus = 4;

}  // namespace

Variables environment_for(const ScriptSpec& spec, int copy, int port, const fs::path& folder,
                          Variables inherited) {
  Variables& variables = inherited;
  const int ranks = spec.ranks.value_or(1);
  const Variables launcher = spec.ranks ? torchrun_variables(copy, ranks, port) : Variables();
  for (const auto& [name, value] : launcher) variables[name] = value;
  if (spec.ranks) variables.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  if (ranks > 1) variables.try_emplace("OMP_NUM_THREADS", "1");
  variables.try_emplace("PYTHONUNBUFFERED", "1");
  variables.try_emplace("GLOO_SOCKET_IFNAME", "lo");
  variables.try_emplace("NCCL_SOCKET_IFNAME", "lo");
  // Fresh processes differ in it, and these do so repeatably.
  const bool own_hash_seed =
      spec.ranks && variables.try_emplace("PYTHONHASHSEED", std::to_string(copy + 1)).second;
  if (spec.backend == Backend::gloo) variables["CUDA_VISIBLE_DEVICES"] = "";
  if (spec.backend == Backend::virtual_gpus) {
    variables.erase("CUDA_VISIBLE_DEVICES");
    variables[kGpuReportsVariable] = folder / kGpuReportsFile;
    if (spec.gpu_bytes) variables[kGpuBytesVariable] = std::to_string(*spec.gpu_bytes);
  }

  prepend_path(variables, "PYTHONPATH", python_folder() / "rankcheck/_watch/site");
  const std::string shim = preload(variables, kShimLibrary);
  variables["_RANKCHECK_WATCH"] = to_text({{"folder", folder.string()},
                                           {"sockets", scratch_root().string()},
                                           {"shim", shim},
                                           {"on_trial", spec.is_on_trial},
                                           {"backend", spec.backend},
                                           {"gpus", ranks > 1 ? ranks : kDefaultVirtualGpus},
                                           {"steps", spec.steps},
                                           {"compare", spec.compare},
                                           {"forks", spec.forks},
                                           {"copy", copy},
                                           {"variables", launcher},
                                           {"own_hash_seed", own_hash_seed},
                                           {"nested", false}});
  return variables;
}

}  // namespace rankcheck::watch
