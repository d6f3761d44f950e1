// The outside of a rank server: how the command starts ranks and learns of their ends.
#pragma once

#include <string>
#include <vector>

#include "harness/launch/child.h"
#include "harness/launch/parts.h"
#include "harness/launch/protocol.h"
#include "harness/trace/case_folder.h"

namespace rankcheck {

/// How long a server has to come up. Importing a framework from a cold disk can take a minute.
inline Seconds server_start_limit(Seconds timeout) { return timeout + Seconds(60); }

/// How to start a trainer's rank server.
struct TrainerCommand {
  enum class Kind : std::uint8_t {
    executable,
    python,       ///< `argv` are the arguments of python/rankcheck/_rank.
    own_program,  ///< `argv` names one of `part`'s.
  };

  Kind kind = Kind::executable;
  std::vector<std::string> argv;
  TorchPart part = TorchPart::library;  ///< What it needs, along with the judge.
  NamedPython python = {};              ///< Whose torch the parts are for.

  bool operator==(const TrainerCommand&) const = default;
};

/// Builds all that these need at once, before any clock runs. They share their interpreter.
void require_parts_of(const std::vector<TrainerCommand>& trainers);

/// Somewhere that ranks run. Their files appear in the launch's folder on this machine. Any call
/// may throw HarnessError, after which the host is of no more use.
class RankHost {
 public:
  RankHost() = default;
  RankHost(const RankHost&) = delete;
  RankHost& operator=(const RankHost&) = delete;
  virtual ~RankHost() = default;

  /// Returns the store's port.
  virtual int start(const LaunchSpec& spec) = 0;

  /// Readable when `collect` has something to do.
  [[nodiscard]] virtual int descriptor() const = 0;

  /// The ranks that have ended since the last call. Does not wait.
  virtual std::vector<RankEnd> collect() = 0;

  /// Whether the rank is known to wait for another of its threads, as it does for a collective,
  /// with none of them at work.
  [[nodiscard]] virtual bool is_blocked(int /*rank*/) const { return false; }

  /// From now on a rank that has ended is killed with its children, so that its connections close.
  virtual void release() = 0;

  /// Kills the launch's ranks, and returns when they are gone and their files are whole.
  virtual void stop() = 0;
};

/// A rank server on this machine.
class RankServer final : public RankHost {
 public:
  RankServer(const TrainerCommand& trainer, Backend backend, Seconds timeout);

  /// Waits for the server to come up.
  const Greeting& greeting();

  /// It has had a launch, or has said that it can have none.
  [[nodiscard]] bool is_spent() const { return !pids_.empty() || (greeting_ && greeting_->absent); }

  int start(const LaunchSpec& spec) override;
  [[nodiscard]] int descriptor() const override { return child_.descriptor(); }
  std::vector<RankEnd> collect() override;
  [[nodiscard]] bool is_blocked(int rank) const override;
  void release() override { child_.send({{"release", true}}); }
  void stop() override;

 private:
  std::string name_;
  Seconds start_limit_;
  Child child_;
  std::optional<Greeting> greeting_;
  std::map<int, pid_t> pids_;  ///< By rank, of the latest launch.
};

}  // namespace rankcheck
