// The machines on which a case's ranks run.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "harness/launch/rank_server.h"

namespace rankcheck {

/// A machine has dropped out, so no further case can run.
class MachineLost : public HarnessError {
 public:
  using HarnessError::HarnessError;
};

/// Runs the launches of one trainer and backend at a time.
class Machines {
 public:
  Machines() = default;
  Machines(const Machines&) = delete;
  Machines& operator=(const Machines&) = delete;
  virtual ~Machines() = default;

  /// Says that `open` will be called with these, so that several servers can start side by side.
  virtual void prepare(const TrainerCommand& /*trainer*/, Backend /*backend*/) {}

  /// Brings up the servers, unless they are up already.
  virtual Greeting open(const TrainerCommand& trainer, Backend backend) = 0;

  /// Seats the job's ranks, fills in the spec's places and addresses, and starts them.
  virtual std::vector<RankHost*> start(LaunchSpec spec) = 0;

  /// After an error: ends whatever is running, so that the next `open` starts afresh.
  virtual void reset() = 0;
};

/// This machine, over loopback. Cases come sorted by server, so one is kept from when it is first
/// asked for until another has its turn after it.
class LocalMachine final : public Machines {
 public:
  explicit LocalMachine(Seconds timeout) : timeout_(timeout) {}

  void prepare(const TrainerCommand& trainer, Backend backend) override;
  Greeting open(const TrainerCommand& trainer, Backend backend) override;
  std::vector<RankHost*> start(LaunchSpec spec) override;
  void reset() override;

  /// The server that `open` brought up.
  RankServer& server() { return *current_.value()->server; }

 private:
  struct Entry {
    TrainerCommand trainer;
    Backend backend;
    std::unique_ptr<RankServer> server;
  };
  using Servers = std::list<Entry>;

  Servers::iterator find_or_start(const TrainerCommand& trainer, Backend backend);

  Seconds timeout_;
  Servers servers_;
  std::optional<Servers::iterator> current_;
};

}  // namespace rankcheck
