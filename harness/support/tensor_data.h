// A tensor as bytes, for the code that has no LibTorch.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rankcheck {

using Values = std::vector<double>;
using Ids = std::vector<std::int64_t>;
using Shape = std::vector<std::int64_t>;

/// Where a tensor lies in a larger one, which several ranks hold between them.
struct ShardPlace {
  Shape whole;
  Shape offsets;             ///< Of its first element, in each dimension.
  std::vector<int> holders;  ///< The ranks whose shards make the whole, this one's included.
};

struct TensorData {
  std::string dtype;  ///< As Python names it, without "torch.".
  Shape shape;
  std::string device = "cpu";
  /// Row-major. Null if only the description was recorded, as for a collective's operands.
  std::shared_ptr<const std::string> storage = nullptr;
  std::optional<ShardPlace> shard = {};
  /// The bytes of the shards that it was put together from, if it was.
  std::vector<std::shared_ptr<const std::string>> pieces = {};

  static TensorData of(std::span<const float> values, Shape shape);
  static TensorData of(std::span<const std::int64_t> values, Shape shape);

  [[nodiscard]] std::int64_t element_count() const;
  [[nodiscard]] std::string_view bytes() const { return storage ? *storage : std::string_view(); }

  /// Throws HarnessError if the dtype is not a float or int64, or the bytes do not fit the shape.
  [[nodiscard]] Values values() const;

  /// Such as "float32[4, 8]".
  [[nodiscard]] std::string description() const;
};

/// The same dtype, shape and bytes, on whichever device.
bool same_bits(const TensorData& a, const TensorData& b);

}  // namespace rankcheck
