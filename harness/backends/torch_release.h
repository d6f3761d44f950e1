// For the few differences between torch's releases that no header or signature shows.
#pragma once

#include <torch/version.h>

/// 2.14 is 214. A macro, so that `#if` can test it.
#define RANKCHECK_TORCH_RELEASE ((TORCH_VERSION_MAJOR * 100) + TORCH_VERSION_MINOR)
