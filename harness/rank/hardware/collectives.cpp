#include <ATen/ATen.h>
#include <fmt/format.h>

#include "harness/rank/hardware/patterns.h"
#include "harness/rank/hardware/stages.h"
#include "harness/rank/hardware/transport.h"

namespace rankcheck::validate {
namespace {

constexpr const char* kTimedDtype = "float32";
constexpr int kTriesInSweep = 3;

/// Whether a buffer holds a share for each rank.
bool has_shares(Operation operation) {
  return operation == Operation::all_gather || operation == Operation::reduce_scatter ||
         operation == Operation::all_to_all;
}

/// One operation, in one dtype and at one size.
struct Trial {
  CollectiveFigures figures;
  std::int64_t count;  ///< Of a share's elements, or of the whole buffer's if it has none.
  int calls;           ///< In a try. 0 if it is not timed.
  std::vector<double> seconds = {};
};

std::vector<Trial> plan_trials(const StageSpec& spec, int ranks) {
  std::vector<Trial> trials;
  for (const Operation operation : all_values<Operation>()) {
    const std::int64_t shares = has_shares(operation) ? ranks : 1;
    const auto add = [&](const std::string& dtype, std::int64_t count, std::int64_t calls) {
      const auto width = static_cast<std::int64_t>(c10::elementSize(dtype_named(dtype)));
      trials.push_back(
          {{operation, dtype, count * shares * width}, count, static_cast<int>(calls)});
    };
    for (const std::string& dtype : spec.dtypes) {
      for (const std::int64_t count : spec.counts) add(dtype, count, 0);
    }
    for (const std::int64_t bytes : spec.timed_bytes) {
      const std::int64_t calls = 2 * spec.timed_bytes.back() / bytes;
      add(kTimedDtype, bytes / (shares * 4), std::min<std::int64_t>(calls, spec.most_calls));
    }
  }
  return trials;
}

/// Flat, since GCC 14 destroys a nested aggregate twice if a later initializer throws, as any of
/// them does on a dead device.
struct Operands {
  at::Tensor input;
  at::Tensor output;
  at::Tensor expected;
  int root = 0;
};

/// `first` is where in the patterns it starts. No two calls in a row have the same, so what an
/// earlier one left in a staging buffer is wrong for this one.
Operands prepare(Operation operation, const Patterns& patterns, const Seat& seat,
                 std::int64_t first, std::int64_t count) {
  const int ranks = seat.processes;
  const std::int64_t own_share = first + (seat.rank * count);
  const auto mine = [&](std::int64_t length) { return patterns.of(seat.rank, first, length); };
  const auto from_each = [&](std::int64_t start) {
    std::vector<at::Tensor> shares(ranks);
    for (int rank = 0; rank < ranks; ++rank) shares[rank] = patterns.of(rank, start, count);
    return at::cat(shares);
  };
  const auto root = static_cast<int>(first % ranks);
  switch (operation) {
    case Operation::all_reduce:
      return {{}, mine(count), patterns.sum(first, count)};
    case Operation::all_gather:
      return {mine(count), patterns.poisoned(count * ranks), from_each(first)};
    case Operation::reduce_scatter:
      return {mine(count * ranks), patterns.poisoned(count), patterns.sum(own_share, count)};
    case Operation::broadcast:
      return {{},
              seat.rank == root ? mine(count) : patterns.poisoned(count),
              patterns.of(root, first, count),
              root};
    case Operation::all_to_all:
      return {mine(count * ranks), patterns.poisoned(count * ranks), from_each(own_share)};
    case Operation::send_receive:
      break;
  }
  return {mine(count), patterns.poisoned(count),
          patterns.of((seat.rank + ranks - 1) % ranks, first, count)};
}

class CollectiveSweep {
 public:
  CollectiveSweep(StageContext& context, c10d::ProcessGroup& group)
      : context_(context),
        transport_(group, context.device),
        trials_(plan_trials(context.spec, context.seat.processes)) {}

  void run() {
    for (Trial& trial : trials_) run(trial);
  }

  void record_all() {
    for (Trial& trial : trials_) record(trial);
  }

 private:
  void run(Trial& trial) {
    CollectiveFigures& figures = trial.figures;
    const std::string what = fmt::format("{} of {} bytes of {}", name_of(figures.operation),
                                         figures.bytes, figures.dtype);
    context_.recorder.begin({Dependence::device, "preparing " + what});
    const Patterns& patterns = patterns_
                                   .try_emplace(figures.dtype, dtype_named(figures.dtype),
                                                context_.seat.processes, context_.device)
                                   .first->second;
    const auto [input, output, expected, root] =
        prepare(figures.operation, patterns, context_.seat, calls_++, trial.count);
    Buffers buffers{input, output, root};
    const at::Tensor before = output.clone();
    transport_.finish();

    context_.recorder.begin({Dependence::transport, "running " + what});
    transport_.call(figures.operation, buffers);
    transport_.finish();
    context_.recorder.begin({Dependence::device, "checking " + what});
    bool went_wrong = compare(output, expected, before, figures.tally);

    // Some faults show only under load. All-reduce works in place, so its sums grow past knowing.
    const bool checks_again = trial.calls > 0 && figures.operation != Operation::all_reduce;
    if (checks_again) output.copy_(before);
    for (int tries = 0; trial.calls > 0 && tries < kTriesInSweep; ++tries) {
      context_.recorder.begin({Dependence::transport, "timing " + what});
      trial.seconds.push_back(transport_.time(figures.operation, buffers, trial.calls));
    }
    if (checks_again) {
      context_.recorder.begin({Dependence::device, "checking " + what});
      went_wrong = compare(output, expected, before, figures.tally) || went_wrong;
    }
    if (went_wrong) record(trial);  // The rank may not live to the end.
  }

  void record(Trial& trial) {
    if (trial.calls > 0) trial.figures.timing = summarize_times(trial.seconds);
    context_.recorder.record("collective", trial.figures);
  }

  StageContext& context_;
  Transport transport_;
  std::vector<Trial> trials_;
  std::map<std::string, Patterns> patterns_;  ///< By dtype.
  std::int64_t calls_ = 0;
};

}  // namespace

void measure_collectives(StageContext& context, c10d::ProcessGroup& group) {
  CollectiveSweep sweep(context, group);
  context.repeat([&] { sweep.run(); });
  sweep.record_all();
}

}  // namespace rankcheck::validate
