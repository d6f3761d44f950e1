#include <ATen/ATen.h>
#include <fmt/format.h>

#include "harness/rank/hardware/patterns.h"
#include "harness/rank/hardware/stages.h"
#include "harness/rank/hardware/transport.h"

namespace rankcheck::validate {
namespace {

/// The receiver checks and times a copy. It starts its clock when both ends are ready, and then
/// asks for the data, so a time holds one small message besides.
class LinkSweep {
 public:
  LinkSweep(StageContext& context, c10d::ProcessGroup& group)
      : context_(context), transport_(group, context.device), count_(context.spec.link_bytes / 4) {
    context.recorder.begin({Dependence::device, "preparing its copies"});
    patterns_.emplace(at::kInt, context.seat.processes, context.device);
    signal_ = at::zeros({1}, context.device);
    poison_ = patterns_->poisoned(count_);
  }

  void run() {
    const int rank = context_.seat.rank;
    for (const Round& round : context_.spec.rounds) {
      for (const auto& [low, high] : round) {
        for (int copy = 0; copy < context_.spec.copies; ++copy) {
          if (rank == low) send(high, first_ + copy);
          if (rank == high) receive(low, first_ + copy);
          if (rank == high) send(low, first_ + copy);
          if (rank == low) receive(high, first_ + copy);
        }
      }
      first_ += context_.spec.copies;
      context_.barrier();
    }
  }

  void record_all() {
    for (auto& [peer, link] : links_) record(link);
  }

 private:
  struct Link {
    LinkFigures figures;
    std::vector<double> seconds = {};
  };

  void send(int peer, std::int64_t first) {
    context_.recorder.begin({Dependence::device, "preparing a copy"});
    const at::Tensor data = patterns_->of(context_.seat.rank, first, count_);
    transport_.finish();
    context_.recorder.begin({Dependence::transport, fmt::format("sending to rank {}", peer), peer});
    transport_.send(signal_, peer);
    transport_.receive(signal_, peer);
    transport_.send(data, peer);
    transport_.finish();
  }

  void receive(int peer, std::int64_t first) {
    const LinkFigures blank{.from = peer, .to = context_.seat.rank, .bytes = count_ * 4};
    Link& link = links_.try_emplace(peer, Link{blank}).first->second;
    context_.recorder.begin({Dependence::device, "preparing a copy"});
    const at::Tensor data = poison_.clone();
    transport_.finish();
    context_.recorder.begin(
        {Dependence::transport, fmt::format("receiving from rank {}", peer), peer});
    transport_.receive(signal_, peer);
    transport_.finish();

    const Clock::time_point start = Clock::now();
    transport_.send(signal_, peer);
    transport_.receive(data, peer);
    transport_.finish();
    link.seconds.push_back(Seconds(Clock::now() - start).count());

    context_.recorder.begin({Dependence::device, "checking a copy"});
    if (compare(data, patterns_->of(peer, first, count_), poison_, link.figures.tally)) {
      record(link);  // The rank may not live to the end.
    }
  }

  void record(Link& link) {
    link.figures.timing = summarize_times(link.seconds);
    context_.recorder.record("link", link.figures);
  }

  StageContext& context_;
  Transport transport_;
  std::int64_t count_;
  std::optional<Patterns> patterns_;
  at::Tensor signal_;
  at::Tensor poison_;
  std::int64_t first_ = 0;     ///< Where in the patterns the round's copies start.
  std::map<int, Link> links_;  ///< By sender.
};

}  // namespace

void measure_links(StageContext& context, c10d::ProcessGroup& group) {
  LinkSweep sweep(context, group);
  context.repeat([&] { sweep.run(); });
  sweep.record_all();
}

}  // namespace rankcheck::validate
