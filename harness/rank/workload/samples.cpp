#include "harness/rank/workload/samples.h"

#include <ATen/ATen.h>

namespace rankcheck {

std::int64_t Samples::target_count() const {
  return targets.ne(kPaddingTarget).sum().item<std::int64_t>();
}

Samples Samples::select(std::span<const std::int64_t> rows) const {
  const at::Tensor index = at::tensor(at::IntArrayRef(rows.data(), rows.size()));
  const auto pick = [&](const at::Tensor& all) {
    return all.index_select(0, index.to(all.device()));
  };
  return {pick(ids), pick(inputs), pick(targets)};
}

Samples Samples::to(at::Device device) const {
  return {ids.to(device), inputs.to(device), targets.to(device)};
}

at::Tensor to_tensor(const TensorData& data) {
  at::Tensor tensor = at::empty(data.shape, data.dtype == "int64" ? at::kLong : at::kFloat);
  data.bytes().copy(static_cast<char*>(tensor.data_ptr()), tensor.nbytes());
  return tensor;
}

Samples samples_of(const Inputs& inputs, std::int64_t first, std::int64_t count) {
  return {at::arange(first, first + count), to_tensor(inputs.features).narrow(0, first, count),
          to_tensor(inputs.targets).narrow(0, first, count)};
}

}  // namespace rankcheck
