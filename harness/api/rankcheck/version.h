// The release that these headers belong to.
#pragma once

namespace rankcheck {

inline constexpr const char* kVersion = "0.1.0";

}  // namespace rankcheck
