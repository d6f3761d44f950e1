#include "harness/backends/virtual/on_stand_ins/in_order.h"

#include <ATen/Context.h>
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>

#include <algorithm>

#include "harness/backends/virtual/on_stand_ins/accesses.h"
#include "harness/backends/virtual/on_stand_ins/later.h"
#include "harness/backends/virtual/on_stand_ins/pinned.h"
#include "harness/backends/virtual/placement.h"
#include "harness/backends/virtual/stand_ins.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

using at::Tensor;
using c10::IValue;
using stand_ins::Turn;

void for_each_tensor(const IValue& value, const auto& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isTensorList() && !value.isOptionalTensorList()) return;
  for (const IValue& item : value.toListRef()) {
    if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor());
  }
}

/// Whether CUDA's kernel makes the host wait for the stream: to learn a value or a result's shape,
/// or to copy indices that are on the host.
bool makes_host_wait(const c10::OperatorHandle& op, c10::ArrayRef<IValue> arguments) {
  const std::string& name = op.schema().name();
  if (name == "aten::index" || name == "aten::_index_put_impl_") {
    const bool fills = name != "aten::index" && arguments[2].toTensor().is_cpu();
    bool waits = false;
    for_each_tensor(arguments[1], [&](const Tensor& index) {
      const bool is_mask = index.dtype() == at::kBool || index.dtype() == at::kByte;
      waits |= index.is_cpu() || (is_mask && !fills);
    });
    return waits;
  }
  if (name == "aten::repeat_interleave") return arguments.back().isNone();
  return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape) ||
         name == "aten::_coalesce" || name == "aten::_to_sparse";
}

/// BatchNorm's schema does not say that it writes its running statistics.
bool writes_argument(const c10::OperatorHandle& op, c10::ArrayRef<IValue> arguments,
                     const c10::Argument& formal) {
  if (!formal.name().starts_with("running_")) return is_written(formal);
  const std::optional<int> training = op.schema().argumentIndexWithName("training");
  return is_written(formal) || (training && arguments[*training].toBool());
}

/// For work that the host must do itself.
void wait_for_earlier_work(const std::string& name, const c10::Stream& stream, Turn turn,
                           bool waits_on_cuda) {
  if (turn == Turn::now) return;
  if (waits_on_cuda) return stream.synchronize();  // During a capture, it throws as CUDA's does.
  if (turn == Turn::captured) unsupported("this call of " + name + " in a CUDA graph");
  gpus().wait_until_idle(stream.native_handle());
}

/// The program may have turned it on again.
void keep_cudnn_off() { at::globalContext().setUserEnabledCuDNN(false); }

void follow(const c10::Stream& later, const c10::Stream& earlier) {
  if (later == earlier) return;
  c10::Event event(c10::kCUDA);
  event.record(earlier);
  event.block(later);
}

}  // namespace

void run_in_order(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack,
                  c10::Device device, HostKernel kernel) {
  keep_cudnn_off();
  const c10::DeviceGuard guard(device);
  const c10::Stream stream = current_stream(device);
  const auto& formals = op.schema().arguments();
  const std::size_t first = stack->size() - formals.size();
  const torch::jit::Stack arguments = torch::jit::last(*stack, formals.size()).vec();
  const bool waits = makes_host_wait(op, arguments);

  // The arguments come first, since a race on them makes the stream wait.
  const stand_ins::SitePtr site = gpus().current_site();
  stand_ins::Work on_arguments{.name = op.schema().name(), .site = site};
  for (std::size_t i = 0; i < formals.size(); ++i) {
    const bool writes = writes_argument(op, arguments, formals[i]);
    for_each_tensor(arguments[i], [&](const Tensor& tensor) {
      if (tensor.is_cuda()) add_access(on_arguments, tensor, writes);
    });
  }
  const bool has_outs = std::ranges::any_of(formals, &c10::Argument::is_out);
  gpus().submit(stream.native_handle(), std::move(on_arguments), nullptr);

  std::function<void()> later;
  const Turn turn = gpus().wait_for_turn(stream.native_handle());
  if (turn != Turn::now && !waits) {
    later = prepare_later(op, keys, stack, device, kernel, turn == Turn::captured);
  }
  if (!later) {
    wait_for_earlier_work(op.schema().name(), stream, turn, waits);
    run_on_host(op, keys, stack, device, kernel);
  }

  stand_ins::Work work{.name = op.schema().name(), .site = site};
  for (std::size_t i = first; i < stack->size(); ++i) {
    for_each_tensor((*stack)[i], [&](const Tensor& tensor) {
      const auto is_it = [&](const IValue& each) {
        return each.isTensor() && each.toTensor().is_same(tensor);
      };
      // An `out` argument may have grown.
      if (has_outs || std::ranges::none_of(arguments, is_it)) add_access(work, tensor, true);
    });
  }
  if (later || !work.accesses.empty()) {
    gpus().submit(stream.native_handle(), std::move(work), std::move(later));
  }
  if (waits) stream.synchronize();
}

// As on CUDA, a copy runs on the source's stream, and between two devices their streams meet.
void copy_in_order(const Tensor& to, const Tensor& from, bool non_blocking) {
  keep_cudnn_off();
  if (to.numel() == 0 || from.is_meta()) return copy_on_host(to, from);
  const c10::DeviceGuard guard(from.is_cuda() ? from.device() : to.device());
  const c10::Stream stream = current_stream(guard.current_device());
  const c10::Stream target = to.is_cuda() ? current_stream(to.device()) : stream;
  const Tensor* const host = to.is_cpu() ? &to : from.is_cpu() ? &from : nullptr;
  const bool is_pinned = host != nullptr && gpus().is_pinned(host->storage().data());
  const bool waits = host != nullptr && !non_blocking;

  follow(stream, target);
  stand_ins::Work work{.name = "aten::copy_"};
  if (from.is_cuda() || is_pinned) add_access(work, from, /*writes=*/false);
  if (to.is_cuda() || is_pinned) add_access(work, to, /*writes=*/true);
  gpus().submit(stream.native_handle(), std::move(work), nullptr);
  std::function<void()> later;
  const Turn turn = gpus().wait_for_turn(stream.native_handle());
  if (turn != Turn::now && !waits && (to.is_cuda() || is_pinned) && !from._is_zerotensor()) {
    const InHostKernel in_host_kernel;
    const Tensor source = from.is_cuda() || is_pinned ? unowned_view(from) : from.clone();
    later = failing_the_device(
        [view = unowned_view(to), values = source.expand(to.sizes())] { view.copy_(values); });
  } else {
    wait_for_earlier_work("aten::copy_", stream, turn, waits);
    copy_on_host(to, from);
  }
  if (later) gpus().submit(stream.native_handle(), {.name = "aten::copy_"}, std::move(later));
  follow(target, stream);

  if (waits) {
    stream.synchronize();
  } else if (is_pinned) {
    const c10::DataPtr& block = host->storage().data_ptr();
    at::getHostAllocator(c10::kCUDA)->record_event(block.get(), block.get_context(), stream);
    watch_pinned_memory();
  }
}

void note_finished_kernel(const std::string& name, at::TensorList read, at::TensorList written) {
  stand_ins::Work work{.name = c10::Symbol::prim(name).toUnqualString()};  // A symbol lasts.
  for (const Tensor& tensor : read) add_access(work, tensor, /*writes=*/false);
  for (const Tensor& tensor : written) add_access(work, tensor, /*writes=*/true);
  gpus().submit(current_stream(c10::kCUDA).native_handle(), std::move(work), nullptr);
}

}  // namespace rankcheck::virtual_gpus
