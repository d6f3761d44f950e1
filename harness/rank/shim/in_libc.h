// How a function of the shim reaches the one that it hides.
#pragma once

#include <dlfcn.h>

#include <atomic>

/// Each caller keeps it in an atomic, as a static with a guard would need the C++ runtime.
template <class Function>
Function* in_libc(std::atomic<Function*>& known, const char* name) {
  if (known == nullptr) known = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
  return known;
}
