#include "harness/backends/stand_ins/regions.h"

#include <algorithm>
#include <span>

namespace rankcheck::stand_ins {
namespace {

/// A region, or what is left of one once its outer strides are fixed.
struct Part {
  const char* start;
  std::size_t run_bytes;
  std::span<const Region::Stride> strides;

  [[nodiscard]] const char* end() const {
    const char* last = start;
    for (const auto& [count, bytes] : strides) last += (count - 1) * bytes;
    return last + run_bytes;
  }
  [[nodiscard]] std::size_t outer_bytes() const { return strides.empty() ? 0 : strides[0].bytes; }
};

Part whole(const Region& region) { return {region.start, region.run_bytes, region.strides}; }

/// Takes apart the one with the longer stride, and tries the pieces that lie within the other.
bool parts_overlap(const Part& first, const Part& second) {
  if (first.end() <= second.start || second.end() <= first.start) return false;
  if (first.outer_bytes() < second.outer_bytes()) return parts_overlap(second, first);
  if (first.strides.empty()) return true;
  const auto [count, bytes] = first.strides[0];
  Part piece{first.start, first.run_bytes, first.strides.subspan(1)};
  const auto gap =
      static_cast<std::size_t>(std::max<std::ptrdiff_t>(0, second.start - piece.end()));
  for (std::size_t index = gap / bytes; index < count; ++index) {
    piece.start = first.start + (index * bytes);
    if (piece.start >= second.end()) break;
    if (parts_overlap(piece, second)) return true;
  }
  return false;
}

}  // namespace

const char* end_of(const Region& region) { return whole(region).end(); }

bool overlap(const Region& first, const Region& second) {
  return parts_overlap(whole(first), whole(second));
}

}  // namespace rankcheck::stand_ins
