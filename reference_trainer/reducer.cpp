#include "reference_trainer/reducer.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <memory>
#include <unordered_set>
#include <utility>

#include "reference_trainer/flat.h"

namespace reference {
namespace {

namespace autograd = torch::autograd;

/// Runs once a backward pass has added all of its contributions to a parameter's gradient: once
/// per pass, however many layers share the parameter.
class GradientHook : public autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(std::function<void()> action) : action_(std::move(action)) {}
  void operator()(const at::Tensor& /*parameter*/) override { action_(); }

 private:
  std::function<void()> action_;
};

/// Every node that the backward pass of `loss` will run.
std::unordered_set<const autograd::Node*> graph_of(const at::Tensor& loss) {
  std::unordered_set<const autograd::Node*> graph;
  std::vector<const autograd::Node*> frontier{loss.grad_fn().get()};
  while (!frontier.empty()) {
    const autograd::Node* node = frontier.back();
    frontier.pop_back();
    if (node == nullptr || !graph.insert(node).second) continue;
    for (const autograd::Edge& edge : node->next_edges()) frontier.push_back(edge.function.get());
  }
  return graph;
}

}  // namespace

Reducer::Reducer(const rankcheck::NamedTensors& parameters, World world)
    : world_(std::move(world)) {
  std::vector<at::Tensor> last_first = parameters.values();
  std::ranges::reverse(last_first);
  for (const at::Tensor& parameter : last_first) {
    if (buckets_.empty() || buckets_.back().elements >= kBucketElements) buckets_.emplace_back();
    buckets_.back().parameters.push_back(parameter);
    buckets_.back().elements += parameter.numel();

    const auto notify = [this, bucket = buckets_.size() - 1] { on_gradient(bucket); };
    autograd::impl::set_post_acc_grad_hooks(parameter, std::make_unique<GradientHook>(notify));
  }
}

Reducer::~Reducer() {
  for (const Bucket& bucket : buckets_) {
    for (const at::Tensor& parameter : bucket.parameters) {
      autograd::impl::set_post_acc_grad_hooks(parameter, nullptr);
    }
  }
}

void Reducer::prepare(const at::Tensor& loss) {
  // The hook of a parameter outside the graph never runs, and would hold up its bucket and all
  // that follow it.
  const auto graph = graph_of(loss);
  await([&](const at::Tensor& parameter) {
    return graph.contains(autograd::impl::try_get_grad_accumulator(parameter).get());
  });
}

void Reducer::finish() {
  while (sent_ < buckets_.size()) send_next_bucket();
  receive();
}

void Reducer::await(const std::function<bool(const at::Tensor&)>& expected) {
  for (Bucket& bucket : buckets_) {
    bucket.awaited = std::ranges::count_if(bucket.parameters, expected);
  }
  armed_ = true;
}

// Autograd runs this on the thread of the parameters' one device, while the training thread waits
// in `backward()`. So the two never touch the buckets at once.
void Reducer::on_gradient(std::size_t bucket) {
  if (!armed_) return;
  --buckets_[bucket].awaited;
  // A complete bucket waits its turn: on another rank, the buckets may fill in another order.
  while (sent_ < buckets_.size() && buckets_[sent_].awaited == 0) send_next_bucket();
}

void Reducer::send_next_bucket() {
  Bucket& bucket = buckets_[sent_++];
  bucket.buffer = pack(bucket.parameters);
  bucket.work = world_.all_reduce_async(bucket.buffer);
}

void Reducer::receive() {
  for (std::size_t i = 0; i < sent_; ++i) {
    wait_for(*buckets_[i].work);
    unpack(buckets_[i].buffer, buckets_[i].parameters);
  }
  sent_ = 0;
  armed_ = false;
}

at::Tensor Reducer::lay_out(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> pieces;
  std::vector<float> used;
  for (const at::Tensor& parameter : parameters) {
    const at::Tensor& gradient = parameter.grad();
    pieces.push_back(gradient.defined() ? gradient : at::zeros_like(parameter));
    used.push_back(gradient.defined() ? 1 : 0);
  }
  pieces.push_back(at::tensor(used).to(parameters.front().options()));
  return flatten(pieces);
}

at::Tensor Reducer::pack(const std::vector<at::Tensor>& parameters) const {
  // Divide first. In fp16 the ranks' sum can overflow although their mean fits.
  return lay_out(parameters).div_(world_.size());
}

void Reducer::unpack(const at::Tensor& sum, const std::vector<at::Tensor>& parameters) const {
  const std::vector<at::Tensor> gradients = unflatten(sum, parameters);
  const at::Tensor used = sum.slice(0, -std::ssize(parameters)).ne(0).cpu();
  for (std::int64_t i = 0; i < std::ssize(parameters); ++i) {
    if (used[i].item<bool>()) parameters[i].mutable_grad() = gradients[i];
  }
}

}  // namespace reference
