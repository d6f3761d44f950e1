// Says what a collective or a transfer sends, and marks what it receives. See lineage.h.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <string>
#include <string_view>

#include "harness/trace/exchange.h"

namespace rankcheck {

/// `route` tells apart the calls of one operation: the group, and the peer or the root.
Exchange note_exchange(std::string_view operation, const std::string& route,
                       std::span<const at::Tensor> sent, std::span<const at::Tensor> received);

}  // namespace rankcheck
