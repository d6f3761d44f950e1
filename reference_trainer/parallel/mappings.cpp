#include "reference_trainer/parallel/mappings.h"

#include <torch/csrc/autograd/custom_function.h>

#include <utility>

namespace reference {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Lets a function travel in autograd's context, which takes only IValues.
struct SavedMap : torch::CustomClassHolder {
  explicit SavedMap(Map map) : map(std::move(map)) {}
  Map map;
};

struct PairOfMaps : torch::autograd::Function<PairOfMaps> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const Map& there,
                            const Map& back) {
    context->saved_data["back"] = c10::IValue::make_capsule(c10::make_intrusive<SavedMap>(back));
    return there(x);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto saved = context->saved_data["back"].toCapsule();
    return {dynamic_cast<SavedMap&>(*saved).map(gradients.front()), {}, {}};
  }
};

at::Tensor unchanged(const at::Tensor& x) { return x; }

}  // namespace

at::Tensor with_backward(const at::Tensor& x, const Map& forward, const Map& backward) {
  return PairOfMaps::apply(x, forward, backward);
}

at::Tensor copy_to(const Axis& axis, const at::Tensor& replicated) {
  return with_backward(replicated, unchanged,
                       [&axis](const at::Tensor& gradient) { return axis.all_reduce(gradient); });
}

at::Tensor reduce_from(const Axis& axis, const at::Tensor& partial) {
  return with_backward(partial, [&](const at::Tensor& x) { return axis.all_reduce(x); }, unchanged);
}

at::Tensor gather_from(const Axis& axis, const at::Tensor& chunk, std::int64_t dim) {
  return with_backward(
      chunk, [&](const at::Tensor& x) { return axis.all_gather(x, dim); },
      [&axis, dim](const at::Tensor& gradient) { return axis.reduce_scatter(gradient, dim); });
}

at::Tensor reduce_scatter_to(const Axis& axis, const at::Tensor& partial, std::int64_t dim) {
  return with_backward(
      partial, [&](const at::Tensor& x) { return axis.reduce_scatter(x, dim); },
      [&axis, dim](const at::Tensor& gradient) { return axis.all_gather(gradient, dim); });
}

at::Tensor all_to_all(const Axis& axis, const at::Tensor& rows, const Counts& sent,
                      const Counts& received) {
  return with_backward(
      rows, [&](const at::Tensor& x) { return axis.all_to_all(x, sent, received); },
      [&axis, back = received, arriving = sent](const at::Tensor& gradient) {
        return axis.all_to_all(gradient, back, arriving);
      });
}

}  // namespace reference
