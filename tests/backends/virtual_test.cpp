// The virtual GPUs against the CPU, whose kernels they run.
#include <ATen/autocast_mode.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/install.h"
#include "harness/backends/virtual/stand_ins.h"
#include "harness/backends/virtual/unsupported.h"
#include "harness/job/limits.h"
#include "tests/backends/collectives.h"

namespace rankcheck::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// The second of two, so that a result which falls back to the current device is noticed.
void on_a_gpu(const std::function<void(at::Device)>& body) {
  run_ranks({.replicas = 2}, [&](const Rank& rank) { body(rank.devices[1]); });
}

/// Embedding, linear, batch norm, GELU, layer norm, linear. Returns the weights and statistics.
template <class Optimizer, class Options>
Tensor train(at::Device device, at::ScalarType dtype, const Options& options) {
  at::manual_seed(0);
  Tensors w;
  for (const Counts& shape :
       std::vector<Counts>{{50, 16}, {32, 16}, {32}, {32}, {32}, {32}, {32}, {4, 32}}) {
    w.push_back((at::randn(shape) * 0.3).to(device, dtype).requires_grad_());
  }
  const Tensor mean = at::zeros({32}, w[0].options());
  const Tensor variance = at::ones({32}, w[0].options());
  const Tensor tokens = at::arange(16, device);
  Optimizer optimizer(w, options);
  Values losses;
  for (int step = 0; step < 20; ++step) {
    optimizer.zero_grad();
    Tensor h = at::linear(at::embedding(w[0], tokens), w[1], w[2]);
    h = at::gelu(at::batch_norm(h, w[3], w[4], mean, variance, true, 0.1, 1e-5, true));
    h = at::linear(at::layer_norm(h, {32}, w[5], w[6]), w[7]);
    const Tensor loss = at::cross_entropy_loss(h, tokens % 4);
    loss.backward();
    optimizer.step();
    losses.push_back(loss.item<double>());
  }
  EXPECT_LT(losses.back(), losses.front() / 2);
  w.insert(w.end(), {mean, variance});
  return at::cat(c10::fmap(w, [](const Tensor& tensor) { return tensor.detach().flatten(); }));
}

TEST(VirtualGpus, TrainBitForBitAsTheCpu) {
  on_a_gpu([](at::Device gpu) {
    using torch::optim::AdamW;
    using torch::optim::SGD;
    const auto sgd = torch::optim::SGDOptions(0.1).momentum(0.9);
    const auto adamw = torch::optim::AdamWOptions(0.02).eps(1e-3);
    for (const auto dtype : {at::kFloat, at::kHalf, at::kBFloat16}) {
      SCOPED_TRACE(dtype);
      const Tensor trained = train<SGD>(gpu, dtype, sgd);
      EXPECT_EQ(trained.device(), gpu);
      EXPECT_TRUE(trained.cpu().equal(train<SGD>(at::kCPU, dtype, sgd)));
      EXPECT_TRUE(
          train<AdamW>(gpu, dtype, adamw).cpu().equal(train<AdamW>(at::kCPU, dtype, adamw)));
    }
  });
}

TEST(VirtualGpus, ViewsShareTheirBytes) {
  on_a_gpu([](at::Device gpu) {
    const Tensor base = at::arange(6, gpu).view({2, 3});
    base.t()[0].add_(10);
    EXPECT_THAT(values_of(base), ElementsAre(10, 1, 2, 13, 4, 5));
    const Tensor flat = base.flatten();
    EXPECT_THAT([&] { flat.narrow(0, 0, 5).add_(flat.narrow(0, 1, 5)); },
                is_refused("single memory location"));
  });
}

TEST(VirtualGpus, OutArgumentGrows) {
  on_a_gpu([](at::Device gpu) {
    Tensor out = at::empty({0}, gpu);
    at::add_out(out, at::ones({2}, gpu), at::ones({2}, gpu));
    EXPECT_EQ(out.storage().device(), gpu);
    EXPECT_THAT(values_of(out), ElementsAre(2, 2));
  });
}

TEST(VirtualGpus, ResizeKeepsDataAndViews) {
  on_a_gpu([](at::Device gpu) {
    const Tensor base = at::arange(3, gpu);
    const Tensor view = base.narrow(0, 0, 2);
    base.resize_({1000})[0].fill_(7);
    EXPECT_THAT(values_of(view), ElementsAre(7, 1));
  });
}

TEST(VirtualGpus, EachHasItsOwnRandomStream) {
  run_ranks({.replicas = 2}, [](const Rank& rank) {
    at::Generator alone = at::globalContext().defaultGenerator(rank.devices[0]).clone();
    alone.set_current_seed(3);
    const Values expected = values_of(at::rand({4}, alone, rank.devices[0]));
    const Tensor host_state = at::globalContext().defaultGenerator(at::kCPU).get_state();
    for (const at::Device gpu : rank.devices) {
      at::Generator(at::globalContext().defaultGenerator(gpu)).set_current_seed(3);
    }
    for (const at::Device gpu : rank.devices) {
      EXPECT_EQ(values_of(at::rand({4}, gpu)), expected);
      EXPECT_NE(values_of(at::rand({4}, gpu)), expected);
      EXPECT_LT(at::dropout(at::ones({64}, gpu), 0.5, true).count_nonzero().item<int>(), 64);
    }
    EXPECT_TRUE(at::globalContext().defaultGenerator(at::kCPU).get_state().equal(host_state));
  });
}

void expect_cuda_autocast(at::Device gpu) {
  const Tensor x = at::rand({2, 2}, gpu).requires_grad_();
  at::autocast::set_autocast_enabled(gpu.type(), true);
  for (const auto dtype : {at::kHalf, at::kBFloat16}) {
    at::autocast::set_autocast_dtype(gpu.type(), dtype);
    at::autocast::clear_cache();
    const Tensor y = at::linear(x, x);
    const Tensor host = x.detach().cpu().to(dtype);
    EXPECT_EQ(y.scalar_type(), dtype);
    EXPECT_EQ(values_of(y), values_of(at::linear(host, host)));
    EXPECT_EQ(y.softmax(1).scalar_type(), at::kFloat);
    y.log_softmax(1).sum().backward();
    EXPECT_EQ(x.grad().scalar_type(), at::kFloat);
  }
  EXPECT_THAT([&] { at::binary_cross_entropy(x, x); }, is_refused("unsafe to autocast"));
}

TEST(VirtualGpus, AutocastAsCudaDoes) { on_a_gpu(expect_cuda_autocast); }

TEST(VirtualGpus, UnscaleAndFindOverflow) {
  on_a_gpu([](at::Device gpu) {
    const Tensors gradients{at::full({2}, 8.0, gpu), at::full({1}, 4.0, gpu)};
    Tensor found = at::zeros({1}, gpu);
    const Tensor inverse_scale = at::full({1}, 0.25, gpu);
    at::_amp_foreach_non_finite_check_and_unscale_(gradients, found, inverse_scale);
    EXPECT_THAT(values_of(at::cat(gradients)), ElementsAre(2, 2, 1));
    EXPECT_THAT(values_of(found), ElementsAre(0));
    at::_foreach_div_(gradients, 0.0);
    at::_amp_foreach_non_finite_check_and_unscale_(gradients, found, inverse_scale);
    EXPECT_THAT(values_of(found), ElementsAre(1));
  });
}

TEST(VirtualGpus, CountLiveBytes) {
  on_a_gpu([](at::Device gpu) {
    const auto bytes_on = [](c10::DeviceIndex index) {
      return at::getDeviceAllocator(at::kCUDA)->getDeviceStats(index).requested_bytes.front();
    };
    Tensor kept = at::ones({100}, gpu).neg();
    EXPECT_EQ(bytes_on(1).current, 400);
    EXPECT_EQ(bytes_on(1).peak, 800);
    EXPECT_EQ(bytes_on(0).peak, 0);
    kept.resize_({300});
    EXPECT_EQ(bytes_on(1).current, 1200);
    kept.reset();
    EXPECT_EQ(bytes_on(1).current, 0);
  });
}

TEST(VirtualGpus, NameWhatTheyCannotDo) {
  on_a_gpu([](at::Device gpu) {
    std::vector<std::string> heard;
    virtual_gpus::set_unsupported_handler(
        [&](std::string what) { heard.push_back(std::move(what)); });
    const Tensor x = at::ones({2, 2}, gpu);
    EXPECT_THROW(at::_fused_dropout(x, 0.5), virtual_gpus::Unsupported);
    EXPECT_THROW(x.to_sparse_csr(), virtual_gpus::Unsupported);
    EXPECT_THROW(at::_cdist_forward(x.to(at::kHalf), x.to(at::kHalf), 1, std::nullopt),
                 virtual_gpus::Unsupported);
    // The caller's own mistakes.
    EXPECT_THROW(x.add(at::ones({2})), c10::Error);
    EXPECT_THROW(x.bitwise_not(), c10::Error);
    EXPECT_THAT(heard, ElementsAre(HasSubstr("aten::_fused_dropout"), HasSubstr("SparseCsr"),
                                   HasSubstr("aten::_cdist_forward in 16 bits")));
  });
}

TEST(VirtualGpus, GoOneToARank) {
  run_ranks({.processes = 3}, [](const Rank& rank) {
    const at::Device own = virtual_gpus::device(rank.index);
    EXPECT_THAT(rank.devices, ElementsAre(own));
    EXPECT_EQ(at::ones({1}, own.type()).device(), own);
    EXPECT_EQ(virtual_gpus::device_count(), 3);
  });
}

TEST(VirtualGpus, NumberAsManyAsTorchTakes) {
  const int most = virtual_gpus::torch_has_cuda() ? kMaxCudaDevices : kMaxRanks;
  run_ranks({.replicas = most}, [&](const Rank& rank) {
    const Tensor x = at::ones({1}, rank.devices.at(most - 1)).requires_grad_();
    (x * 2).backward();
    EXPECT_THAT(values_of(x.grad()), ElementsAre(2));
    EXPECT_THAT([&] { virtual_gpus::set_device_count(most + 1); },
                is_refused("1 to " + std::to_string(most)));
  });
}

TEST(VirtualGpus, ServeMoreRanksThanACudaBuildTakesDevices) {
  run_ranks({.processes = kMaxCudaDevices + 1}, [](const Rank& rank) {
    EXPECT_THAT(values_of(all_reduce(rank, rank.tensor({1}))), ElementsAre(kMaxCudaDevices + 1));
  });
}

TEST(Poser, MustComeFirst) {
  if (virtual_gpus::torch_has_cuda()) GTEST_SKIP() << "this torch runs on the stand-ins";
  run_alone([] {
    at::detail::getCUDAHooks();
    EXPECT_THAT(virtual_gpus::install, is_refused("too late"));
  });
}

// On real GPUs this corrupts memory, so it is no rule to try there.
TEST(Poser, RefusesToOverrunABuffer) {
  if (virtual_gpus::torch_has_cuda()) GTEST_SKIP() << "this torch runs on the stand-ins";
  run_ranks({.processes = 2}, [](const Rank& rank) {
    EXPECT_THAT([&] { all_gather_list(rank, {rank.tensor({0})}, rank.tensor({1})); },
                is_refused("overrun"));
  });
}

}  // namespace
}  // namespace rankcheck::test
