// A few numbers that stand for a tensor's memory, so that a trace need not hold its values.
#pragma once

#include <cstdint>
#include <string_view>

namespace rankcheck {

enum class Element : std::uint8_t { byte, float16, bfloat16, float32, float64 };

/// python/rankcheck/_probe/digests/summaries.py has the same layout.
struct Summary {
  std::uint64_t digest = 0;  ///< Of the bytes, in order. Never 0.
  double total = 0;          ///< This and the next are of the elements, and 0 for bytes.
  double squares = 0;
  bool looks_random = false;  ///< Unlike a constant, a ramp or a repeated table.
};

/// Reads `most_bytes` at most, in blocks that are spread evenly and depend on the size alone.
Summary summarize(std::string_view bytes, Element element, std::size_t most_bytes);

}  // namespace rankcheck
