#include <fmt/format.h>

#include "harness/commands/watch/launch.h"
#include "harness/launch/sockets.h"
#include "harness/support/layout.h"
#include "harness/support/scratch.h"

namespace rankcheck::watch {
namespace {

// What a script that starts its own ranks finds, unless --ranks asks for several.
constexpr int kDefaultVirtualGpus = 4;

/// As in torch/distributed/elastic/agent/server/local_elastic_agent.py. There is no agent here, so
/// rank 0 serves the store.
Variables torchrun_variables(int rank, int ranks, int port) {
  Variables variables = {{"GROUP_RANK", "0"},
                         {"GROUP_WORLD_SIZE", "1"},
                         {"ROLE_NAME", "default"},
                         {"MASTER_ADDR", kLoopback},
                         {"MASTER_PORT", std::to_string(port)},
                         {"TORCHELASTIC_RUN_ID", "rankcheck"},
                         {"TORCHELASTIC_RESTART_COUNT", "0"},
                         {"TORCHELASTIC_MAX_RESTARTS", "0"},
                         {"TORCHELASTIC_USE_AGENT_STORE", "False"}};
  for (const std::string prefix : {"", "LOCAL_", "ROLE_"}) {
    variables[prefix + "RANK"] = std::to_string(rank);
    variables[prefix + "WORLD_SIZE"] = std::to_string(ranks);
  }
  return variables;
}

/// LD_PRELOAD cannot hold a path with a space, which an installation's may have.
const std::string& preloadable_shim() {
  static const std::string link = [] {
    const fs::path path = scratch_root() / kShimLibrary;
    fs::create_symlink(shim_folder() / kShimLibrary, path);
    return path.string();
  }();
  return link;
}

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
  if (spec.backend == Backend::virtual_gpus) variables.erase("CUDA_VISIBLE_DEVICES");

  const auto prepend = [&](const char* variable, const std::string& entry) {
    std::string& list = variables[variable];
    list = list.empty() ? entry : fmt::format("{}:{}", entry, list);
  };
  prepend("PYTHONPATH", prefix() / "share/rankcheck/python/rankcheck/_watch/site");
  prepend("LD_PRELOAD", preloadable_shim());
  variables["_RANKCHECK_WATCH"] = to_text({{"folder", folder.string()},
                                           {"sockets", scratch_root().string()},
                                           {"library", (prefix() / "lib/librankcheck.so").string()},
                                           {"shim", preloadable_shim()},
                                           {"on_trial", spec.is_on_trial},
                                           {"backend", spec.backend},
                                           {"gpus", ranks > 1 ? ranks : kDefaultVirtualGpus},
                                           {"steps", spec.steps},
                                           {"copy", copy},
                                           {"variables", launcher},
                                           {"own_hash_seed", own_hash_seed},
                                           {"nested", false}});
  return variables;
}

}  // namespace rankcheck::watch
