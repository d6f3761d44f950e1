#include "harness/backends/virtual/on_stand_ins/later.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>

#include "harness/backends/virtual/generators.h"
#include "harness/backends/virtual/on_stand_ins/accesses.h"
#include "harness/backends/virtual/stand_ins.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;
using c10::IValue;
using torch::jit::Stack;

/// The arguments for a host kernel. `on_host` replaces each tensor, and each generator stays.
Stack host_arguments(const c10::OperatorHandle& op, const Stack& given, c10::Device device,
                     const auto& on_host) {
  Stack arguments;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (op.schema().arguments()[i].name() == "generator" && given[i].isNone()) {
      arguments.emplace_back(at::globalContext().defaultGenerator(device));
    } else {
      arguments.push_back(given[i].isDevice() ? c10::Device(c10::kCPU)
                                              : map_tensors(given[i], on_host));
    }
  }
  return arguments;
}

void replace_generators(Stack& arguments, const auto& replace) {
  for (IValue& each : arguments) {
    if (each.isGenerator()) each = replace(each.toGenerator());
  }
}

struct Rehearsal {
  std::vector<std::pair<Tensor, Tensor>> dummies_and_originals;
  Stack results;
};

std::optional<Rehearsal> rehearse(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                  const Stack& given, c10::Device device, HostKernel kernel,
                                  int filling) try {
  Rehearsal rehearsal;
  rehearsal.results = host_arguments(op, given, device, [&](const Tensor& tensor) {
    if (tensor.is_cpu()) return tensor;
    TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor._is_zerotensor());
    const Tensor dummy =
        at::empty_strided(tensor.sizes(), tensor.strides(), at::dtype(tensor.dtype()))
            .fill_(filling);
    return rehearsal.dummies_and_originals.emplace_back(dummy, tensor).first;
  });
  replace_generators(rehearsal.results,
                     [](const at::Generator& /*own*/) { return at::detail::createCPUGenerator(); });
  kernel(op, keys, &rehearsal.results);
  for (const IValue& result : rehearsal.results) {
    TORCH_CHECK(!result.isTensor() || !result.toTensor().is_sparse());
  }
  return rehearsal;
} catch (const Unsupported&) {
  throw;
} catch (const c10::Error&) {
  return std::nullopt;  // If the call itself is wrong, the real one says so.
}

}  // namespace

std::function<void()> prepare_later(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                    Stack* stack, c10::Device device, HostKernel kernel,
                                    bool is_captured) {
  const InHostKernel in_host_kernel;
  const Stack given = torch::jit::last(*stack, op.schema().arguments().size()).vec();
  std::optional<Rehearsal> rehearsal = rehearse(op, keys, given, device, kernel, 0);
  // Zeros are valid indices, but fail an assertion or a division.
  if (!rehearsal) rehearsal = rehearse(op, keys, given, device, kernel, 1);
  if (!rehearsal) return nullptr;
  for (const auto& [dummy, original] : rehearsal->dummies_and_originals) {
    if (dummy.sizes() != original.sizes()) original.resize_(dummy.sizes());  // It is an `out`.
  }
  Stack arguments = host_arguments(op, given, device, [](const Tensor& tensor) {
    if (tensor.is_cuda()) return unowned_view(tensor);
    return tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor : tensor.clone();
  });
  if (!is_captured) replace_generators(arguments, next_host_generator);

  std::vector<Tensor> targets;  // For each of the results' tensors. Undefined for an argument.
  torch::jit::drop(*stack, given.size());
  for (const IValue& result : rehearsal->results) {
    stack->push_back(map_tensors(result, [&](const Tensor& like) {
      Tensor& target = targets.emplace_back();
      for (const auto& [dummy, original] : rehearsal->dummies_and_originals) {
        if (like.is_same(dummy)) return original;
      }
      const Tensor fresh = at::empty_like(like, like.options().device(device));
      target = unowned_view(fresh);
      return fresh;
    }));
  }
  return failing_the_device([op, keys, kernel, is_captured, arguments, targets] {
    Stack own = arguments;
    if (is_captured) replace_generators(own, next_host_generator);  // Each replay draws anew.
    kernel(op, keys, &own);
    auto target = targets.begin();
    for (const IValue& result : own) {
      map_tensors(result, [&](const Tensor& values) {
        if (target->defined()) target->copy_(values);
        return *target++;
      });
    }
  });
}

std::function<void()> failing_the_device(std::function<void()> run) {
  return [run = std::move(run)] {
    try {
      const InHostKernel in_host_kernel;
      run();
    } catch (const c10::Error& error) {
      gpus().fail(error.what_without_backtrace());
    } catch (const std::exception& error) {
      gpus().fail(error.what());
    }
  };
}

}  // namespace rankcheck::virtual_gpus
