// The parts of rankcheck that link LibTorch, which keeps no stable C++ ABI. python/rankcheck/_parts
// finds them, or builds them for the torch at hand, and the command asks it through this.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/launch/process.h"
#include "harness/support/json.h"

namespace rankcheck {

enum class TorchPart : std::uint8_t {
  virtual_gpus,
  library,    ///< What every trainer links or loads, with the judge.
  reference,  ///< The reference trainer, and its copy with the faults.
  validator,
};

template <>
struct Names<TorchPart> {
  static constexpr auto names = name_list("virtual-gpus", "library", "reference", "validator");
};

/// Makes a relative $RANKCHECK_CACHE mean one folder to all children, wherever they work.
void anchor_cache();

/// The interpreter that rankcheck was built or installed with. It may have no torch.
std::string own_python();

/// An interpreter that the user has named. Without one, the torch at hand is that of `own_python`
/// or, if that has none, as under pipx, of the `python3` on PATH.
using NamedPython = std::optional<std::string>;

struct Torch {
  std::string python;
  std::string version;
  bool has_cuda = false;
  std::string package;
  std::vector<std::string> library_folders;
  std::string parts;  ///< Their folder, which has lib/ and libexec/.
  std::set<TorchPart> ready;

  /// One of the parts' programs, such as "rankcheck-judge", with the way to its LibTorch.
  [[nodiscard]] Process program(const std::string& name, Variables environment) const;
};

RANKCHECK_JSON_FIELDS(Torch, version, has_cuda, package, library_folders, parts, ready)

/// Builds those of the `parts` that are missing, with progress on standard error. Throws
/// HarnessError if there is no torch or no build. A later call for the same parts costs nothing.
Torch find_torch(const NamedPython& python, const std::set<TorchPart>& parts = {});

/// Builds these parts, and again all that were built for that torch before.
Torch rebuild_parts(const NamedPython& python, const std::set<TorchPart>& parts);

}  // namespace rankcheck
