#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cmath>

#include "harness/rank/hardware/patterns.h"
#include "harness/rank/hardware/stages.h"
#include "harness/rank/hardware/transport.h"
#include "harness/rank/hardware/workloads.h"
#include "harness/rank/summaries/summary.h"

namespace rankcheck::validate {
namespace {

/// The fastest try of a burst counts: load on the host delays some, and hardly all. A device that
/// throttles is slow in whole bursts.
constexpr int kTriesInBurst = 8;

constexpr std::size_t kMostAnswers = 4;

std::string digest_of(const at::Tensor& host) {
  const std::string_view bytes(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
  return fmt::format("{:016x}", summarize(bytes, Element::byte, bytes.size()).digest);
}

/// One workload, run again and again. Results are compared on the device, so that it stays busy;
/// only one with new bits comes to the host.
class Repetitions {
 public:
  Repetitions(StageContext& context, Workload workload)
      : context_(context),
        workload_(std::move(workload)),
        figures_{.rank = context.seat.rank, .workload = workload_.name} {}

  void burst() {
    context_.recorder.begin({Dependence::device, "computing the " + workload_.name});
    if (workload_.flops == 0) return count(workload_.run());
    std::vector<double> tries;
    while (tries.size() < kTriesInBurst) {
      std::vector<at::Tensor> results(context_.spec.products);
      const Clock::time_point start = Clock::now();
      for (at::Tensor& result : results) result = workload_.run();
      synchronize_devices({context_.device});
      tries.push_back(Seconds(Clock::now() - start).count() / context_.spec.products);
      for (const at::Tensor& result : results) {
        count(result);
        result.fill_(NAN);  // A later product gets this memory, and must write all of it.
      }
    }
    seconds_.push_back(std::ranges::min(tries));
  }

  void record() {
    if (!seconds_.empty()) {
      figures_.timing = summarize_times(seconds_);
      figures_.gflops = rate(workload_.flops, figures_.timing->median_s);
    }
    context_.recorder.record("arithmetic", figures_);
  }

 private:
  void count(const at::Tensor& result) {
    ++figures_.runs;
    const at::Tensor bits = bits_of(result);
    for (std::size_t index = 0; index < seen_.size(); ++index) {
      if (!bits.equal(seen_[index])) continue;
      ++figures_.answers[index].runs;
      return;
    }
    if (seen_.size() == kMostAnswers) return;
    seen_.push_back(bits.clone());
    const at::Tensor host = result.cpu().contiguous();
    Answer& answer = figures_.answers.emplace_back(workload_.consult_oracle(host));
    answer.digest = digest_of(host);
    answer.runs = 1;
    record();  // The rank may not live to the end.
  }

  StageContext& context_;
  Workload workload_;
  ArithmeticFigures figures_;
  std::vector<at::Tensor> seen_;  ///< The bits of each answer.
  std::vector<double> seconds_;   ///< Of each burst.
};

}  // namespace

void measure_arithmetic(StageContext& context) {
  std::vector<Repetitions> all;
  for (const char* dtype : {"float32", "float16", "bfloat16"}) {
    for (const Entries entries : {Entries::integers, Entries::fractions}) {
      context.recorder.begin({Dependence::device, "loading its matrices"});
      all.emplace_back(context,
                       matrix_product(dtype, entries, context.spec.matrix_size, context.device));
    }
  }
  all.emplace_back(context, training_steps(context.spec.model_width, context.device));
  context.repeat([&] { std::ranges::for_each(all, &Repetitions::burst); });
  std::ranges::for_each(all, &Repetitions::record);
}

}  // namespace rankcheck::validate
