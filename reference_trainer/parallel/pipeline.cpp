#include "reference_trainer/parallel/pipeline.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <deque>

namespace reference {

Pipeline::Pipeline(const Mesh& mesh, const Stage& stage, LossScaler& scaler)
    : stages_(mesh.pipeline), context_(mesh.context), stage_(stage), scaler_(scaler) {
  // NCCL connects a group in its first call, which all its ranks must make. A batch of transfers
  // is made by two of them.
  if (stages_.size() > 1) stages_.group().barrier();
}

at::Tensor Pipeline::run(std::span<const MicroBatch> batches) {
  struct Pass {
    at::Tensor input;
    at::Tensor output;
  };
  std::deque<Pass> in_flight;  // Those that await their backward pass, the oldest first.
  at::Tensor loss = at::zeros({}, batches.front().samples.inputs.device());

  const auto forward = [&](const MicroBatch& batch, const at::Tensor& input) {
    if (input.defined()) input.requires_grad_();
    at::Tensor output = stage_.forward(batch.samples, input);
    if (stages_.is_last()) {
      output = output * batch.weight;
      loss = loss + output.detach();
    }
    return in_flight.emplace_back(input, output).output;
  };
  // Returns the gradient of the pass's input, for the stage before.
  const auto backward_of_oldest = [&](const at::Tensor& gradient) {
    const auto [input, output] = in_flight.front();
    in_flight.pop_front();
    stages_.is_last() ? scaler_.backward(output) : backward(output, gradient);
    return input.defined() ? input.grad() : at::Tensor();
  };

  const int count = static_cast<int>(batches.size());
  const int ahead = std::min(stages_.size() - 1 - stages_.rank(), count);
  const auto batch = [&](int index) { return index < count ? &batches[index] : nullptr; };

  for (int index = 0; index < ahead; ++index) {
    with_next(forward(batches[index], with_previous({}, batch(index))), nullptr);
  }
  at::Tensor input = with_previous({}, batch(ahead));
  for (int index = ahead; index < count; ++index) {
    const at::Tensor gradient = with_next(forward(batches[index], input), batch(index - ahead));
    input = with_previous(backward_of_oldest(gradient), batch(index + 1));
  }
  for (int index = count - ahead; index < count; ++index) {
    with_previous(backward_of_oldest(with_next({}, batch(index))), nullptr);
  }
  return stages_.all_reduce(context_.all_reduce(loss));
}

at::Tensor Pipeline::exchange(int peer, const at::Tensor& sent, const at::Tensor& room) {
  stages_.group().send_and_receive(peer, sent, room);
  return room;
}

void Pipeline::backward(const at::Tensor& output, const at::Tensor& gradient) {
  output.backward(gradient);
}

at::Tensor Pipeline::with_previous(const at::Tensor& sent, const MicroBatch* arriving) {
  return stages_.is_first() ? at::Tensor() : exchange(stages_.rank() - 1, sent, room_for(arriving));
}

at::Tensor Pipeline::with_next(const at::Tensor& sent, const MicroBatch* arriving) {
  return stages_.is_last() ? at::Tensor() : exchange(stages_.rank() + 1, sent, room_for(arriving));
}

at::Tensor Pipeline::room_for(const MicroBatch* arriving) const {
  return arriving == nullptr ? at::Tensor() : stage_.empty_activations(arriving->samples);
}

}  // namespace reference
