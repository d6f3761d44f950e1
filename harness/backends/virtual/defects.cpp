#include "harness/backends/virtual/defects.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "harness/backends/virtual/operands.h"
#include "harness/support/names.h"

namespace rankcheck::virtual_gpus {
namespace {

enum class Kind : std::uint8_t {
  flip,
  miscompute,
  slow,
  dead,
  stuck,
  tail,
  corrupt_link,
  slow_link,
  dead_link,
};

constexpr auto kNames = name_list("flip", "miscompute", "slow", "dead", "stuck", "tail",
                                  "corrupt-link", "slow-link", "dead-link");

constexpr std::int64_t kKilobyte = 1024;
constexpr double kSlowLinkBytesPerSecond = 5e6;

struct Defect {
  Kind kind = Kind::flip;
  int device = 0;
  int number = 0;
};

std::optional<Defect> read_defect() {
  const char* text = std::getenv("_RANKCHECK_DEFECT");
  if (text == nullptr) return std::nullopt;
  std::string name;
  Defect defect;
  const bool is_whole =
      !(std::istringstream(text) >> name >> defect.device >> defect.number).fail();
  const auto* found = std::ranges::find(kNames, name);
  TORCH_CHECK(is_whole && found != kNames.end(), "_RANKCHECK_DEFECT makes no sense: ", text);
  defect.kind = static_cast<Kind>(found - kNames.begin());
  return defect;
}

const std::optional<Defect>& defect() {
  static const std::optional<Defect> value = read_defect();
  return value;
}

[[noreturn]] void hang() {
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

/// In the element at the middle.
void flip_bit(const at::Tensor& host, int bit) {
  const std::int64_t byte =
      (host.numel() / 2 * host.element_size()) + (bit / 8 % host.element_size());
  static_cast<std::uint8_t*>(host.data_ptr())[byte] ^= 1U << (bit % 8);
}

}  // namespace

KernelDefects::KernelDefects(const c10::OperatorHandle& op, c10::Device device) {
  if (!defect() || defect()->device != device.index()) return;
  static std::atomic<int> kernels = 0;
  if (++kernels >= defect()->number) {
    TORCH_CHECK(defect()->kind != Kind::dead, "CUDA error: unspecified launch failure");
    if (defect()->kind == Kind::stuck) hang();
  }
  const std::string& name = op.operator_name().name;
  if (name == "aten::mm" || name == "aten::addmm" || name == "aten::bmm") {
    product_start_ = std::chrono::steady_clock::now();
  }
}

void KernelDefects::strike(const torch::jit::Stack& stack) const {
  if (!product_start_ || stack.back().toTensor().numel() == 0) return;
  static std::atomic<int> products = 0;
  const auto [kind, device, number] = *defect();
  if (kind == Kind::flip && ++products == number) flip_bit(stack.back().toTensor(), 0);
  if (kind == Kind::miscompute) flip_bit(stack.back().toTensor(), number);
  if (kind == Kind::slow) {
    std::this_thread::sleep_for((number - 1) *
                                (std::chrono::steady_clock::now() - *product_start_));
  }
}

DeliveryDefects::DeliveryDefects(const std::vector<at::Tensor>& targets,
                                 std::optional<int> sender) {
  if (!defect() || defect()->kind < Kind::tail || targets.empty()) return;
  const auto [kind, device, number] = *defect();
  const at::Tensor bytes = bytes_of(targets.back());
  const int receiver = +targets.back().device().index();
  if (kind == Kind::tail) {
    if (receiver != device) return;
    bytes_ = bytes;
    old_tail_ = bytes.slice(0, bytes.numel() / number * number).clone();
  } else if (receiver == number && sender.value_or(device) == device &&
             bytes.numel() >= kKilobyte && (sender || kind != Kind::slow_link)) {
    bytes_ = bytes;
  }
}

void DeliveryDefects::strike() const {
  if (!bytes_.defined()) return;
  const Kind kind = defect()->kind;
  if (kind == Kind::tail) bytes_.slice(0, bytes_.numel() - old_tail_.numel()).copy_(old_tail_);
  if (kind == Kind::corrupt_link) flip_bit(bytes_, 0);
  if (kind == Kind::dead_link) hang();
  if (kind == Kind::slow_link) {
    std::this_thread::sleep_for(
        std::chrono::duration<double>(bytes_.numel() / kSlowLinkBytesPerSecond));
  }
}

}  // namespace rankcheck::virtual_gpus
