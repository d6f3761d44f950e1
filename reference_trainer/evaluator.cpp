#include "reference_trainer/evaluator.h"

#include <fmt/format.h>
#include <torch/utils.h>

#include <algorithm>
#include <utility>

#include "reference_trainer/step.h"

namespace reference {

Evaluator::Evaluator(rankcheck::Job job, World world)
    : job_(std::move(job)), world_(std::move(world)) {}

rankcheck::NamedTensors Evaluator::run(rankcheck::Model& model, Strategy& strategy,
                                       const std::vector<rankcheck::Samples>& batches) const {
  const torch::NoGradGuard no_grad;
  const Step step = make_step(model, job_.precision, rankcheck::StepOutput::dictionary);
  const Metrics metrics = make_metrics();
  const auto evaluate = [&](const rankcheck::Samples& batch) {
    const c10::IValue output = strategy.run(step, batch);
    for (const auto& [name, metric] : metrics) {
      metric->add(batch, {.loss = loss_of(output), .logits = logits_of(output)});
    }
  };

  model.eval();
  auto batch = batches.begin();
  if (job_.validation->interim) {
    if (batch != batches.end()) evaluate(*batch++);
    const auto so_far = reduce(*metrics.at("val_loss")).item<double>();
    if (world_.is_main()) fmt::print("val_loss so far: {:.6f}\n", so_far);
  }
  while (batch != batches.end()) evaluate(*batch++);
  model.train();

  // A job may ask the ranks to differ in the order in which they log.
  std::vector<std::string> logged;
  for (const auto& [name, metric] : metrics) logged.push_back(name);
  if (job_.validation->unordered_keys && world_.rank() % 2 == 1) std::ranges::reverse(logged);

  rankcheck::NamedTensors values;
  for (const std::string& name : pooling_order(logged)) {
    values.insert(name, reduce(*metrics.at(name)));
  }
  return values;
}

Evaluator::Metrics Evaluator::make_metrics() const {
  Metrics metrics;
  metrics["val_loss"] = std::make_unique<MeanLoss>(world_.device());
  if (job_.validation->auc) metrics["val_auc"] = std::make_unique<Auc>(world_.device());
  if (job_.validation->unordered_keys) {
    metrics["val_score"] = std::make_unique<MeanScore>(world_.device());
  }
  return metrics;
}

std::vector<std::string> Evaluator::pooling_order(std::vector<std::string> logged) const {
  std::ranges::sort(logged);
  return logged;
}

at::Tensor Evaluator::reduce(Metric& metric) const {
  return metric.value_of(metric.pooled(world_));
}

}  // namespace reference
