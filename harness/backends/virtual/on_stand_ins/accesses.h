// Tensors and streams, as the stand-ins see them.
#pragma once

#include <ATen/core/Tensor.h>

#include "harness/backends/stand_ins/interface.h"

namespace rankcheck::virtual_gpus {

void add_access(stand_ins::Work& work, const at::Tensor& tensor, bool writes);

c10::Stream current_stream(c10::Device device);

/// A host tensor over the same bytes. It does not keep them from being freed, as a kernel that has
/// been launched does not.
at::Tensor unowned_view(const at::Tensor& tensor);

}  // namespace rankcheck::virtual_gpus
