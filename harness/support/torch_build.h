// LibTorch keeps no stable C++ ABI, so rankcheck runs only with the torch that it was built for.
#pragma once

#include <string>

namespace rankcheck {

/// The interpreter that rankcheck was built or installed with, and that has that torch.
std::string default_python();

/// Whether that torch is a CUDA build, on which the virtual GPUs are the stand-ins.
bool is_built_for_cuda();

/// Throws a HarnessError that says how to rebuild, unless the torch that the rank servers and the
/// judge would load is the one that they were built for. It loads neither LibTorch nor Python, so
/// it also answers where the dynamic loader would only complain of a symbol.
void require_matching_torch();

}  // namespace rankcheck
