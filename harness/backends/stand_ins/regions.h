// Whether two tensors share a byte. Views that only interleave, such as two columns, do not.
#pragma once

#include "harness/backends/stand_ins/interface.h"

namespace rankcheck::stand_ins {

/// Just past its last byte.
const char* end_of(const Region& region);

bool overlap(const Region& first, const Region& second);

}  // namespace rankcheck::stand_ins
