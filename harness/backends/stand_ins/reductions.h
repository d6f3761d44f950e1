// NCCL's element types, and its arithmetic on them.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace rankcheck::stand_ins {

/// As ncclDataType_t numbers them.
enum class ElementType : int {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
  float8_e4m3,
  float8_e5m2,
};

std::size_t width_of(ElementType type);
std::string_view name_of(ElementType type);

struct Reduction {
  /// As ncclRedOp_t numbers them.
  enum class Kind : int { sum, product, maximum, minimum, average };

  Kind kind = Kind::sum;
  // A sum may first multiply each rank's input by one element: a copy of the host's, or a device's.
  std::string factor = {};
  const char* device_factor = nullptr;
};

/// What one of `ranks` contributes. For an average, floats are scaled now, so that it does not
/// overflow where the sum would.
void prepare(std::string& elements, ElementType type, const Reduction& reduction, int ranks);

/// In the order of the ranks, so that all get the same bits. Each step is rounded to the type.
void reduce(std::span<const std::string> contributions, ElementType type, Reduction::Kind kind,
            char* output);

}  // namespace rankcheck::stand_ins
