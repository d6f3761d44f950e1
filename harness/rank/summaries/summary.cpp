#include "harness/rank/summaries/summary.h"

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <type_traits>

#include "harness/support/small_floats.h"

namespace rankcheck {
namespace {

constexpr std::size_t kBlockBytes = 256;
constexpr std::size_t kWidestElement = 8;
constexpr std::uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;

template <class Number>
double widen(Number number) {
  return static_cast<std::conditional_t<std::is_class_v<Number>, float, Number>>(number);
}

/// In a random sequence, two numbers in three are above or below both of their neighbours.
template <class Number>
bool looks_random(std::span<const Number> numbers) {
  constexpr std::size_t kFewest = 8;
  constexpr std::size_t kEnough = 64;
  const std::size_t count = std::min(numbers.size(), kEnough);
  std::size_t turns = 0;
  for (std::size_t i = 2; i < count; ++i) {
    const double middle = widen(numbers[i - 1]);
    const double rise = middle - widen(numbers[i - 2]);
    turns += rise * (widen(numbers[i]) - middle) < 0 ? 1 : 0;
  }
  return count >= kFewest && 3 * turns >= count - 2;
}

template <class Number>
void add_up(std::string_view bytes, Summary& summary) {
  const std::span numbers(reinterpret_cast<const Number*>(bytes.data()),
                          bytes.size() / sizeof(Number));
  // Independent sums, since one would make each addition wait for the last.
  constexpr std::size_t kLanes = 4;
  std::array<double, kLanes> totals{};
  std::array<double, kLanes> squares{};
  const auto add = [&](std::size_t lane, double value) {
    totals[lane] += value;
    squares[lane] += value * value;
  };
  std::size_t done = 0;
  for (; done + kLanes <= numbers.size(); done += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) add(lane, widen(numbers[done + lane]));
  }
  for (; done < numbers.size(); ++done) add(0, widen(numbers[done]));
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    summary.total += totals[lane];
    summary.squares += squares[lane];
  }
  if (summary.digest == 0) summary.looks_random = looks_random(numbers);  // The first block.
}

void add_block(std::string_view bytes, Element element, Summary& summary) {
  if (element == Element::float16) add_up<Float16>(bytes, summary);
  if (element == Element::bfloat16) add_up<BFloat16>(bytes, summary);
  if (element == Element::float32) add_up<float>(bytes, summary);
  if (element == Element::float64) add_up<double>(bytes, summary);
  summary.digest = (summary.digest * kOddMultiplier) + std::hash<std::string_view>()(bytes);
}

}  // namespace

Summary summarize(std::string_view bytes, Element element, std::size_t most_bytes) {
  Summary summary;
  if (bytes.size() <= most_bytes) {
    add_block(bytes, element, summary);
  } else {
    // From the first block to the last, which keeps them from lining up with a matrix's columns.
    const std::size_t blocks = std::max<std::size_t>(2, most_bytes / kBlockBytes);
    const std::size_t room = bytes.size() - std::min(kBlockBytes, bytes.size());
    for (std::size_t block = 0; block < blocks; ++block) {
      const std::size_t start = room * block / (blocks - 1) / kWidestElement * kWidestElement;
      add_block(bytes.substr(start, kBlockBytes), element, summary);
    }
  }
  summary.digest |= 1;
  return summary;
}

/// For Python, which has it from a library of its own: librankcheck_summaries.so.
extern "C" [[gnu::visibility("default")]] void rankcheck_summarize(const char* bytes,
                                                                   std::size_t size, int element,
                                                                   std::size_t most_bytes,
                                                                   Summary* summary) {
  *summary = summarize({bytes, size}, static_cast<Element>(element), most_bytes);
}

}  // namespace rankcheck
