#include "harness/rank/hardware/patterns.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <array>

namespace rankcheck::validate {
namespace {

constexpr std::int64_t kPeriod = 8191;

/// In each byte of an element, it makes a NaN or a number beyond every `exact_up_to`.
constexpr int kPoison = 0x7f;

struct Dtype {
  std::string_view name;
  at::ScalarType type;
  std::int64_t exact_up_to;
};

constexpr auto kDtypes = std::to_array<Dtype>({
    {"float16", at::kHalf, 1 << 11},
    {"bfloat16", at::kBFloat16, 1 << 8},
    {"float32", at::kFloat, 1 << 24},
    {"float64", at::kDouble, std::int64_t{1} << 53},
    {"uint8", at::kByte, kPoison - 1},
    {"int8", at::kChar, kPoison - 1},
    {"int32", at::kInt, 1 << 30},
    {"int64", at::kLong, std::int64_t{1} << 61},
});

at::Tensor stretch(const at::Tensor& periods, std::int64_t first, std::int64_t count) {
  const at::Tensor period = periods.narrow(0, first % kPeriod, std::min(count, kPeriod));
  if (count <= kPeriod) return period.clone();
  return period.repeat((count + kPeriod - 1) / kPeriod).narrow(0, 0, count);
}

std::string hex(const at::Tensor& bits, std::int64_t index) {
  const auto width = static_cast<int>(8 * bits.element_size());
  const auto value = static_cast<std::uint64_t>(bits[index].item<std::int64_t>());
  return fmt::format("0x{:0{}x}", value & (~std::uint64_t{0} >> (64 - width)), width / 4);
}

}  // namespace

at::ScalarType dtype_named(const std::string& name) {
  const auto* found = std::ranges::find(kDtypes, name, &Dtype::name);
  TORCH_CHECK(found != kDtypes.end(), "there are no patterns of ", name);
  return found->type;
}

Patterns::Patterns(at::ScalarType dtype, int ranks, c10::Device device) {
  const std::int64_t most = std::ranges::find(kDtypes, dtype, &Dtype::type)->exact_up_to / ranks;
  const at::Tensor addends = at::randint(dtype == at::kByte ? 0 : -most, most + 1, {ranks, kPeriod},
                                         at::detail::createCPUGenerator(), at::kLong);
  periods_ =
      at::cat({addends, addends.sum(0, /*keepdim=*/true)}).to(dtype).repeat({1, 2}).to(device);
}

at::Tensor Patterns::of(int rank, std::int64_t first, std::int64_t count) const {
  return stretch(periods_[rank], first, count);
}

at::Tensor Patterns::sum(std::int64_t first, std::int64_t count) const {
  return stretch(periods_[-1], first, count);
}

at::Tensor Patterns::poisoned(std::int64_t count) const {
  at::Tensor buffer = at::empty({count}, periods_.options());
  if (count > 0) buffer.view(at::kByte).fill_(kPoison);
  return buffer;
}

at::Tensor bits_of(const at::Tensor& tensor) {
  if (!tensor.is_floating_point()) return tensor;
  if (tensor.element_size() == 2) return tensor.view(at::kShort);
  return tensor.view(tensor.element_size() == 4 ? at::kInt : at::kLong);
}

bool compare(const at::Tensor& output, const at::Tensor& expected, const at::Tensor& before,
             Tally& tally) {
  ++tally.checks;
  if (bits_of(output).equal(bits_of(expected))) return false;

  // On the host, since the device is now in doubt.
  const at::Tensor got = bits_of(output).cpu();
  const at::Tensor due = bits_of(expected).cpu();
  const at::Tensor wrong = got.ne(due);
  const auto count = wrong.count_nonzero().item<std::int64_t>();
  TORCH_CHECK(count > 0, output.device(), " finds a difference between two equal tensors");
  tally.wrong += count;
  tally.unwritten += (wrong & got.eq(bits_of(before).cpu())).count_nonzero().item<std::int64_t>();
  if (tally.first_wrong) return false;
  const auto index = wrong.to(at::kByte).argmax().item<std::int64_t>();
  tally.first_wrong = fmt::format("element {} of {} is {}, and must be {}", index, got.numel(),
                                  hex(got, index), hex(due, index));
  return true;
}

}  // namespace rankcheck::validate
