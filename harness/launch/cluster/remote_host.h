// An agent, as the leader sees it.
#pragma once

#include <optional>
#include <string>

#include "harness/launch/rank_server.h"

namespace rankcheck {

/// Throws MachineLost when the agent has gone or does not answer, and HarnessError when it reports
/// an error of its own.
class RemoteHost final : public RankHost {
 public:
  RemoteHost(Channel agent, Seconds timeout);

  /// In two halves, so that all agents start their servers at once.
  void request_greeting(std::size_t trainer, Backend backend);
  Greeting await_greeting();

  int start(const LaunchSpec& spec) override;
  [[nodiscard]] int descriptor() const override { return agent_.descriptor(); }
  std::vector<RankEnd> collect() override;
  void release() override;
  void stop() override;

  /// Ends the agent's ranks and its server, and discards what it had yet to say.
  void reset();

  /// Lets the agent exit with this status, if it is still there.
  void dismiss(int status);

 private:
  /// Stores a file or throws an error, if `message` is either.
  void absorb(const Json& message);
  Json await(const char* key, Seconds limit);
  template <class Action>
  auto unless_lost(const Action& action);

  Channel agent_;
  Seconds greeting_limit_;
  fs::path case_folder_;
  Clock::time_point next_reassurance_;
  std::optional<std::string> lost_;
};

}  // namespace rankcheck
