#include "harness/support/torch_build.h"

#include <fmt/format.h>

#include <cstdlib>
#include <regex>
#include <string>

#include "harness/support/errors.h"
#include "harness/support/files.h"
#include "harness/support/layout.h"

namespace rankcheck {
namespace {

/// The folder that the programs' run path leads into. A wheel's is relative to its own, and its
/// launcher (python/rankcheck/__main__.py) names another if torch is installed elsewhere.
fs::path torch_package() {
  const char* elsewhere = std::getenv("_RANKCHECK_TORCH_PACKAGE");
  return (prefix() / (elsewhere ? elsewhere : RANKCHECK_TORCH_PACKAGE)).lexically_normal();
}

/// The string that torch/version.py assigns to `name`. Empty for `None`.
std::string value_of(const std::string& name, const std::string& version_py) {
  const std::regex assignment("(?:^|\n)" + name + R"( *(?::[^=\n]*)?= *['"]([^'"]*))");
  std::smatch match;
  return std::regex_search(version_py, match, assignment) ? match.str(1) : "";
}

/// conda gives its CPU and CUDA builds the same version, so the version alone does not tell.
std::string describe(const std::string& version, const std::string& cuda) {
  return fmt::format("torch {} ({})", version, cuda.empty() ? "no CUDA" : "CUDA " + cuda);
}

std::string describe_installed(const fs::path& package) {
  if (!fs::exists(package / "version.py")) return "no torch";
  const std::string version_py = read_file(package / "version.py");
  return describe(value_of("__version__", version_py), value_of("cuda", version_py));
}

}  // namespace

std::string default_python() {
  // A wheel may be installed for another interpreter than built it, which its launcher then names.
  const char* launcher = std::getenv("_RANKCHECK_PYTHON");
  return launcher != nullptr ? launcher : RANKCHECK_PYTHON;
}

bool is_built_for_cuda() { return !std::string_view(RANKCHECK_TORCH_CUDA).empty(); }

void require_matching_torch() {
  const fs::path package = torch_package();
  const std::string built_for = describe(RANKCHECK_TORCH_VERSION, RANKCHECK_TORCH_CUDA);
  const std::string installed = describe_installed(package);
  if (installed == built_for) return;
  throw HarnessError(fmt::format(
      "this rankcheck was built for {}, but finds {} in {}\n"
      "Rebuild it for the torch that you use. In rankcheck's source folder, run the one that "
      "you installed it with:\n"
      "  pip install --no-build-isolation --no-deps --force-reinstall --no-cache-dir .\n"
      "  make build\n"
      "  cmake --fresh -B build && cmake --build build && cmake --install build",
      built_for, installed, package.string()));
}

}  // namespace rankcheck
