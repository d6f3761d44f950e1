#include "harness/backends/virtual/generators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <random>

#include "harness/backends/virtual/devices.h"
#include "harness/job/limits.h"

namespace rankcheck::virtual_gpus {
namespace {

/// CUDA advances by this much for any tensor of up to about a million elements.
constexpr std::uint64_t kOffsetPerKernel = 4;

class DeviceGenerator final : public c10::GeneratorImpl {
 public:
  explicit DeviceGenerator(c10::Device device)
      : GeneratorImpl(device, c10::DispatchKeySet(dispatch_key(device))) {}

  void set_current_seed(std::uint64_t seed) override {
    seed_ = seed;
    offset_ = 0;
  }
  [[nodiscard]] std::uint64_t current_seed() const override { return seed_; }
  std::uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return seed_;
  }

  void set_offset(std::uint64_t offset) override {
    TORCH_CHECK(offset % kOffsetPerKernel == 0, "offset must be a multiple of 4");
    offset_ = offset;
  }
  [[nodiscard]] std::uint64_t get_offset() const override { return offset_; }

  /// Old checkpoints have only the seed.
  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    State words{};
    const auto bytes = static_cast<std::size_t>(state.numel());
    TORCH_CHECK(bytes == sizeof words || bytes == sizeof seed_, "RNG state is wrong size");
    std::memcpy(words.data(), state.data(), bytes);
    set_current_seed(words[0]);
    set_offset(words[1]);
  }
  [[nodiscard]] c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const State words{seed_, offset_};
    const at::TensorBase state = at::detail::empty_cpu({sizeof words}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), words.data(), sizeof words);
    return state.getIntrusivePtr();
  }

 private:
  using State = std::array<std::uint64_t, 2>;

  [[nodiscard]] GeneratorImpl* clone_impl() const override {
    auto copy = std::make_unique<DeviceGenerator>(device_);
    copy->seed_ = seed_;
    copy->offset_ = offset_;
    return copy.release();
  }

  std::uint64_t seed_ = c10::default_rng_seed_val;
  std::uint64_t offset_ = 0;
};

}  // namespace

at::Generator new_generator(c10::Device device) {
  return at::make_generator<DeviceGenerator>(device);
}

const at::Generator& default_generator(c10::Device device) {
  // Never destroyed: a generator can own a Python object, and the interpreter ends first.
  static auto& generators = *std::make_unique<std::array<at::Generator, kMaxRanks>>().release();
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  at::Generator& generator = generators.at(static_cast<std::size_t>(device.index()));
  if (!generator.defined()) {
    generator = new_generator(device);
    generator.seed();
  }
  return generator;
}

at::Generator next_host_generator(const at::Generator& generator) {
  TORCH_CHECK(generator.device().is_cuda(),
              "Expected a 'cuda' device type for generator but found '", generator.device().type(),
              "'");
  at::Generator own = generator;
  const std::scoped_lock lock(own.mutex());
  const std::uint64_t seed = own.current_seed();
  const std::uint64_t offset = own.get_offset();
  own.set_offset(offset + kOffsetPerKernel);
  std::seed_seq words{seed, seed >> 32U, offset, offset >> 32U};  // It keeps 32 bits of each.
  at::mt19937 engine;
  at::mt19937_data_pod data = engine.data();
  words.generate(data.state_.begin(), data.state_.end());
  engine.set_data(data);
  at::Generator host = at::detail::createCPUGenerator();
  host.get<at::CPUGeneratorImpl>()->set_engine(engine);
  return host;
}

}  // namespace rankcheck::virtual_gpus
