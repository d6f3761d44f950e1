#include "harness/launch/cluster/agent.h"

#include "harness/launch/cluster/transfer.h"
#include "harness/launch/machines.h"
#include "harness/support/interrupt.h"

namespace rankcheck {
namespace {

constexpr std::chrono::milliseconds kMirrorPeriod{20};
// The kernel notices a machine that is lost. This is for a leader that is there and frozen; a
// live one may run many cases that are too small to involve this rank.
constexpr Seconds kSilenceLimit{3600};

class Agent {
 public:
  Agent(Channel leader, const std::vector<TrainerCommand>& trainers, Seconds timeout)
      : leader_(std::move(leader)), trainers_(trainers), machine_(timeout) {}

  int serve(Seconds timeout) {
    Clock::time_point deadline = after(timeout + kSilenceLimit);
    while (Clock::now() < deadline) {
      while (const std::optional<Json> request = leader_.try_receive()) {
        if (request->contains("exit")) return request->at("exit");
        reporting_errors([&] { handle(*request); });
        deadline = after(timeout + kSilenceLimit);
      }
      throw_if_interrupted();
      std::vector<int> descriptors{leader_.descriptor()};
      if (launch_) descriptors.push_back(machine_.server().descriptor());
      wait_for_input(descriptors, kMirrorPeriod);
      if (launch_) reporting_errors([&] { relay_ends(); });
    }
    throw HarnessError("rank 0 has gone silent");
  }

 private:
  struct RunningLaunch {
    fs::path folder;
    RankFiles files;
    FileSender sender;
  };

  [[nodiscard]] fs::path case_folder() const { return scratch_.path() / "case"; }

  void handle(const Json& request) {
    if (receive_file(request, case_folder())) return;
    if (request.contains("open")) {
      const Json& wanted = request.at("open");
      const TrainerCommand& trainer = trainers_.at(wanted.at("trainer").get<std::size_t>());
      leader_.send({{"greeting", machine_.open(trainer, wanted.at("backend").get<Backend>())}});
    } else if (request.contains("start")) {
      start(request.at("start").get<LaunchSpec>());
    } else if (request.contains("release") && launch_) {
      machine_.server().release();
    } else if (request.contains("stop") && launch_) {
      stop();
    } else if (request.contains("reset")) {
      reset();
      leader_.send({{"was_reset", true}});
    }
  }

  void start(LaunchSpec spec) {
    const fs::path folder = case_folder() / fs::path(spec.launch).filename();
    fs::create_directories(checkpoints_folder(folder));
    spec.case_folder = case_folder();
    machine_.server().start(spec);
    launch_.emplace(RunningLaunch{folder, RankFiles(folder, spec.places.at(0).rank),
                                  FileSender(leader_, case_folder())});
  }

  void stop() {
    machine_.server().stop();
    mirror();
    launch_->sender.send(checkpoints_folder(launch_->folder));
    launch_->sender.send(launch_->files.copies);
    launch_.reset();
    fs::remove_all(case_folder());
    leader_.send({{"stopped", true}});
  }

  void reset() {
    launch_.reset();
    machine_.reset();
    fs::remove_all(case_folder());
  }

  /// The leader reads traces to see who waits for whom, so a rank's end follows its last event.
  void relay_ends() {
    const std::vector<RankEnd> ends = machine_.server().collect();
    mirror();
    for (const RankEnd& end : ends) leader_.send({{"end", end}});
  }

  void mirror() {
    // Measured first, so that no event arrives before the tensors that it refers to.
    std::error_code absent;
    const std::uintmax_t event_bytes = fs::file_size(launch_->files.events, absent);
    launch_->sender.send(launch_->files.tensors);
    if (!absent) launch_->sender.send(launch_->files.events, event_bytes);
    launch_->sender.send(launch_->files.log);
  }

  /// A server's failure costs the leader one case. If it is the leader that has gone, the send
  /// throws in turn.
  void reporting_errors(const std::function<void()>& action) {
    try {
      action();
    } catch (const std::exception& error) {
      throw_if_interrupted();
      reset();
      leader_.send({{"error", error.what()}});
    }
  }

  Channel leader_;
  const std::vector<TrainerCommand>& trainers_;
  TemporaryFolder scratch_;
  LocalMachine machine_;
  std::optional<RunningLaunch> launch_;
};

}  // namespace

int serve_leader(Channel leader, const std::vector<TrainerCommand>& trainers, Seconds timeout) {
  return Agent(std::move(leader), trainers, timeout).serve(timeout);
}

}  // namespace rankcheck
