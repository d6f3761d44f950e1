#include "harness/launch/cluster/launcher.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "harness/job/limits.h"
#include "harness/launch/sockets.h"
#include "harness/support/errors.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

constexpr int kMaxPort = 65535;

class LauncherReader {
 public:
  explicit LauncherReader(const Variables& environment) : environment_(environment) {}

  /// Launchers nest under Slurm, so the innermost comes first.
  [[nodiscard]] std::optional<Launcher> read() const {
    // A job of one pod may have WORLD_SIZE=1 without anyone having asked for one rank.
    if (has("RANK") && (has("TORCHELASTIC_RUN_ID") || text("WORLD_SIZE", "1") != "1")) {
      return torchrun();
    }
    if (has("OMPI_COMM_WORLD_RANK")) return open_mpi();
    // A batch script has SLURM_PROCID too.
    const bool is_step = has("SLURM_PROCID") && text("SLURM_STEP_NUM_TASKS", "1") != "1";
    if (is_step && !is_in_slurm_shell()) return slurm();
    return std::nullopt;
  }

 private:
  /// `srun --ntasks 8 --pty bash` is a step of 8 tasks, of which only the first, with the terminal,
  /// lives on. A step that is started from that shell inherits SLURM_PTY_PORT, but its tasks have
  /// no terminal.
  [[nodiscard]] bool is_in_slurm_shell() const {
    if (!has("SLURM_PTY_PORT") || text("SLURM_PROCID") != "0") return false;
    const std::string task = text("SLURM_TASK_PID");
    if (task == std::to_string(::getpid())) return false;
    std::error_code unknown;
    const std::string input = fs::read_symlink(fmt::format("/proc/{}/fd/0", task), unknown);
    return unknown || input.starts_with("/dev/pts/");
  }

  [[nodiscard]] Launcher torchrun() const {
    Launcher launcher = seated("torchrun", "RANK", "WORLD_SIZE");
    launcher.on_one_machine = text("LOCAL_WORLD_SIZE", "1") == text("WORLD_SIZE");
    // The first of several nodes may leave --master-addr at 127.0.0.1, while the others name it.
    const bool spans_nodes = !launcher.on_one_machine && has("LOCAL_WORLD_SIZE");
    locate(launcher, "", std::nullopt, "set MASTER_ADDR and MASTER_PORT");
    if (spans_nodes) launcher.on_one_machine = false;
    if (text("TORCHELASTIC_USE_AGENT_STORE") == "True") {
      launcher.store_key = "rankcheck/port/" + text("TORCHELASTIC_RESTART_COUNT", "0");
    }
    return launcher;
  }

  [[nodiscard]] Launcher open_mpi() const {
    Launcher launcher = seated("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
    // Ranks in containers of their own are local to mpirun, but share no loopback.
    launcher.on_one_machine =
        !has("MASTER_ADDR") && text("OMPI_COMM_WORLD_LOCAL_SIZE") == text("OMPI_COMM_WORLD_SIZE");
    locate(launcher, "", text("PMIX_NAMESPACE"), "give mpirun `-x MASTER_ADDR=HOST`");
    return launcher;
  }

  [[nodiscard]] Launcher slurm() const {
    Launcher launcher = seated("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
    launcher.on_one_machine = text("SLURM_STEP_NUM_NODES") == "1";
    const std::string first_node = first_host(text("SLURM_STEP_NODELIST"));
    locate(launcher, first_node, text("SLURM_JOB_ID") + "." + text("SLURM_STEP_ID"),
           "export MASTER_ADDR=HOST");
    // An exported loopback address leads the other nodes nowhere.
    if (text("SLURM_STEP_NUM_NODES", "1") != "1" && is_loopback(launcher.host) &&
        !first_node.empty() && !is_loopback(first_node)) {
      launcher.host = first_node;
      launcher.on_one_machine = false;
    }
    return launcher;
  }

  [[nodiscard]] Launcher seated(const char* name, const char* rank, const char* size) const {
    Launcher launcher;
    launcher.name = name;
    launcher.size = number(size, 1, kMaxRanks);
    launcher.rank = number(rank, 0, launcher.size - 1);
    return launcher;
  }

  /// MASTER_ADDR and MASTER_PORT come before the launcher's own `host` and `job`.
  void locate(Launcher& launcher, const std::string& host, const std::optional<std::string>& job,
              std::string_view remedy) const {
    launcher.host = text("MASTER_ADDR", host);
    if (is_loopback(launcher.host)) launcher.on_one_machine = true;
    if (launcher.size == 1) return;
    if ((launcher.host.empty() && !launcher.on_one_machine) || (!job && !has("MASTER_PORT"))) {
      throw UsageError(fmt::format("started as rank {} of {}, but not told where rank 0 is: {}",
                                   launcher.rank, launcher.size, remedy));
    }
    launcher.port = has("MASTER_PORT") ? number("MASTER_PORT", 1, kMaxPort) : port_for(*job);
  }

  /// The same on every machine, and below the range from which Linux picks free ports.
  static int port_for(std::string_view job) {
    constexpr int kFirst = 20000;
    constexpr int kCount = 9000;
    int offset = 0;
    for (const unsigned char letter : job) offset = ((offset * 131) + letter) % kCount;
    return kFirst + offset;
  }

  [[nodiscard]] bool has(const std::string& name) const { return !text(name).empty(); }

  [[nodiscard]] std::string text(const std::string& name, const std::string& otherwise = "") const {
    const auto found = environment_.find(name);
    return found == environment_.end() || found->second.empty() ? otherwise : found->second;
  }

  [[nodiscard]] int number(const std::string& name, int lowest, int highest) const {
    const std::string value = text(name);
    const std::optional<int> parsed = parse_number<int>(value);
    if (parsed && *parsed >= lowest && *parsed <= highest) return *parsed;
    throw UsageError(fmt::format("the launcher's {} is '{}', but must be an integer from {} to {}",
                                 name, value, lowest, highest));
  }

  const Variables& environment_;
};

bool is_launchers(std::string_view name) {
  constexpr std::array<std::string_view, 8> kPrefixes = {
      "TORCHELASTIC_", "MASTER_", "GROUP_", "ROLE_", "OMPI_", "PMIX_", "PMI_", "SLURM_"};
  return name == "RANK" || name == "LOCAL_RANK" || name.ends_with("WORLD_SIZE") ||
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

}  // namespace

std::optional<Launcher> find_launcher(const Variables& environment) {
  return LauncherReader(environment).read();
}

std::optional<Launcher> take_launcher() {
  const Variables environment = current_environment();
  for (const auto& [name, value] : environment) {
    if (is_launchers(name)) ::unsetenv(name.c_str());
  }
  return find_launcher(environment);
}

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

std::string first_host(std::string_view slurm_node_list) {
  std::string host;
  for (std::size_t at = 0; at < slurm_node_list.size() && slurm_node_list[at] != ','; ++at) {
    if (slurm_node_list[at] != '[') {
      host += slurm_node_list[at];
      continue;
    }
    const std::string_view ranges = slurm_node_list.substr(at + 1);
    host += ranges.substr(0, ranges.find_first_of("-,]"));
    at += std::min(ranges.find(']'), ranges.size()) + 1;
  }
  return host;
}

}  // namespace rankcheck
