// The judge: receives {"judge": FOLDER, "threads": N}, and answers with the case's Judgement. It is
// a process of its own because a rank server must never run a backward pass.
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <functional>

#include "harness/checks/reference/checks.h"
#include "harness/launch/channel.h"
#include "harness/oracle/torch_oracle.h"

namespace rankcheck {
namespace {

Judgement judge_folder(const fs::path& case_folder, ThreadPool& pool) {
  try {
    const Evidence evidence =
        read_evidence(case_folder, std::bind_front(&ThreadPool::for_each, &pool));
    return judge(evidence, TorchOracle(evidence.job(), evidence.inputs, pool));
  } catch (const std::exception& error) {
    Judgement none;
    none.gaps.push_back(fmt::format("the case's files cannot be judged: {}", error.what()));
    return none;
  }
}

void serve_command() {
  Channel channel(Descriptor(Channel::kInherited), "the command");
  std::optional<ThreadPool> pool;
  while (true) {
    while (const std::optional<Json> request = channel.try_receive()) {
      const int threads = request->at("threads");
      if (!pool || pool->threads() != threads) pool.emplace(threads);
      channel.send(judge_folder(request->at("judge").get<std::string>(), *pool));
    }
    wait_for_input(std::array{channel.descriptor()}, std::chrono::seconds(60));
  }
}

}  // namespace
}  // namespace rankcheck

int main() {
  at::set_num_threads(1);
  try {
    rankcheck::serve_command();
  } catch (const rankcheck::ChannelClosed&) {
    std::_Exit(0);  // Unloading LibTorch takes longer than most cases, and nothing needs it.
  }
}
