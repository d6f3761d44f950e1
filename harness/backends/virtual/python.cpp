// What python/rankcheck/virtual_gpus calls. These are C functions and operators, not Python
// bindings, so that the library does not depend on Python and can load before `import torch`.
#include <torch/library.h>

#include <cstdint>
#include <string>
#include <vector>

#include "harness/backends/virtual/devices.h"
#include "harness/backends/virtual/forks.h"
#include "harness/backends/virtual/generators.h"
#include "harness/backends/virtual/gloo_on_devices.h"
#include "harness/backends/virtual/group.h"
#include "harness/backends/virtual/install.h"
#include "harness/backends/virtual/kernels.h"
#include "harness/backends/virtual/memory.h"
#include "harness/backends/virtual/on_stand_ins/in_order.h"
#include "harness/backends/virtual/on_stand_ins/pinned.h"
#include "harness/backends/virtual/stand_ins.h"
#include "harness/backends/virtual/twins.h"
#include "harness/backends/virtual/unsupported.h"

namespace rankcheck::virtual_gpus {
namespace {

/// An operator can take a ProcessGroup, but not a Store or a Backend. So `carrier` brings the one
/// and takes away the other. `members` are the global ranks, or none for all.
void connect_through(const GroupPtr& carrier, const std::string& address, std::int64_t timeout_ms,
                     const std::vector<std::int64_t>& members) {
  const GroupPtr group = connect({.store = carrier->getStore(),
                                  .rank = carrier->getRank(),
                                  .size = carrier->getSize(),
                                  .address = address,
                                  .timeout = std::chrono::milliseconds(timeout_ms)});
  group->getDefaultBackend()->getBackendOptions()->global_ranks_in_group.assign(members.begin(),
                                                                                members.end());
  carrier->setBackend(c10::kCUDA, c10d::ProcessGroup::CUSTOM, group->getDefaultBackend());
}

torch::Library define_operators() {
  torch::Library library(torch::Library::DEF, "virtual_gpus", std::nullopt, __FILE__, __LINE__);
  library.def("connect", TORCH_FN(connect_through));
  library.def("adapt_gloo", [](const GroupPtr& group) { adapt_gloo(*group); });
  library.def("device_count", [] { return std::int64_t{device_count()}; });
  library.def("set_device_count", [](std::int64_t count) {
    set_device_count(c10::checked_convert<int>(count, "int"));
  });
  library.def("default_generator", [](std::int64_t index) {
    return default_generator(device(static_cast<int>(index)));
  });
  library.def("resize_storage", [](const c10::Storage& storage, std::int64_t bytes) {
    resize_storage(storage, c10::checked_convert<std::size_t>(bytes, "size_t"));
  });
  library.def("set_address", [](const std::string& address) { gpus().set_address(address); });
  library.def("note_finished_kernel", TORCH_FN(note_finished_kernel));
  library.def("replace_extensions_kernel", TORCH_FN(replace_extensions_kernel));
  library.def("note_saving", [](const c10::Storage& storage) { note_saving(storage); });
  library.def("on_host", TORCH_FN(on_host));
  library.def("unsupported", [](const std::string& what) { unsupported(what); });
  return library;
}

}  // namespace

/// Returns null, or why the devices could not be installed.
extern "C" [[gnu::visibility("default")]] const char* rankcheck_install_virtual_gpus() {
  try {
    install();
    static const torch::Library operators = define_operators();
    return nullptr;
  } catch (const c10::Error& error) {
    static std::string message;
    message = error.what_without_backtrace();
    return message.c_str();
  }
}

// Not operators, because torch asks at times when a dispatch mode would intercept one.
extern "C" [[gnu::visibility("default")]] bool rankcheck_is_in_bad_fork() {
  return is_in_bad_fork();
}

extern "C" [[gnu::visibility("default")]] void rankcheck_start_driver() {
  if (!is_in_bad_fork()) start_driver();
}

extern "C" [[gnu::visibility("default")]] void rankcheck_set_unsupported_handler(
    void (*handler)(const char*)) {
  set_unsupported_handler([handler](const std::string& message) { handler(message.c_str()); });
}

}  // namespace rankcheck::virtual_gpus
