#include "harness/launch/parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <ranges>

#include "harness/support/layout.h"

namespace rankcheck {
namespace {

class NoTorch : public HarnessError {
 public:
  using HarnessError::HarnessError;
};

Torch ask_python(const std::string& python, const std::vector<std::string>& words) {
  // Python 3.10 has torch too, but would refuse -P before it could say that it is too old.
  Process process{{python, "-m", "rankcheck._parts", prefix()},
                  current_environment({{"PYTHONSAFEPATH", "1"}})};
  process.argv.insert(process.argv.end(), words.begin(), words.end());
  prepend_path(process.environment, "PYTHONPATH", python_folder());
  const std::string output = output_of(process);
  const std::size_t line = output.rfind("\n{");
  const Json answer = Json::parse(output.substr(std::min(line, output.size())), nullptr,
                                  /*allow_exceptions=*/false);
  if (!answer.is_object())
    throw HarnessError(python + " could not say which torch it has. Is it Python 3.11 or newer?");
  if (answer.contains("error")) {
    const auto error = answer.at("error").get<std::string>();
    if (answer.at("has_torch")) throw HarnessError(error);
    throw NoTorch(error);
  }
  auto torch = answer.get<Torch>();
  torch.python = python;
  return torch;
}

Torch locate_torch(const NamedPython& python) {
  if (python) return ask_python(*python, {});
  for (const std::string& each : {own_python(), std::string("python3")}) {
    try {
      return ask_python(each, {});
    } catch (const NoTorch&) {
      continue;
    } catch (const CannotStart&) {
      continue;
    }
  }
  throw HarnessError(fmt::format(
      "neither {} nor the python3 on PATH has torch. Install torch, or activate an environment "
      "that has it",
      own_python()));
}

std::vector<std::string> names_of(const std::set<TorchPart>& parts) {
  std::vector<std::string> names;
  names.reserve(parts.size());
  for (const TorchPart part : parts) names.emplace_back(name_of(part));
  return names;
}

}  // namespace

void anchor_cache() {
  constexpr const char* kCacheVariable = "RANKCHECK_CACHE";
  const char* const cache = std::getenv(kCacheVariable);
  if (cache == nullptr || cache[0] == '\0' || cache[0] == '~') return;  // Python expands that.
  std::error_code no_working_folder;
  ::setenv(kCacheVariable, fs::absolute(cache, no_working_folder).c_str(), /*replace=*/1);
}

std::string own_python() {
  if (const char* const launcher = std::getenv("_RANKCHECK_PYTHON")) return launcher;
  const Json settings = Json::parse(read_file(prefix() / "share/rankcheck/installation.json"));
  fs::path python = settings.at("python").get<std::string>();
  // CMake's package starts a wheel's command without the launcher. Only the folders of an
  // environment, TOP/lib/python3.x/site-packages/rankcheck, tell where its interpreter is.
  const fs::path lib = prefix().parent_path().parent_path().parent_path();
  if (python.empty() && lib.filename().string().starts_with("lib") &&
      prefix().parent_path().filename() == "site-packages") {
    python = lib.parent_path() / "bin/python";
  }
  return fs::exists(python) ? python.string() : "python3";
}

Process Torch::program(const std::string& name, Variables environment) const {
  for (const std::string& folder : std::views::reverse(library_folders)) {
    prepend_path(environment, "LD_LIBRARY_PATH", folder);
  }
  return {{fs::path(parts) / "libexec" / name}, std::move(environment)};
}

Torch find_torch(const NamedPython& python, const std::set<TorchPart>& parts) {
  static std::mutex mutex;
  static std::map<NamedPython, Torch> answers;
  const std::scoped_lock lock(mutex);
  if (!answers.contains(python)) answers.emplace(python, locate_torch(python));
  Torch& torch = answers.at(python);
  if (!std::ranges::includes(torch.ready, parts)) torch = ask_python(torch.python, names_of(parts));
  return torch;
}

Torch rebuild_parts(const NamedPython& python, const std::set<TorchPart>& parts) {
  std::vector<std::string> words = names_of(parts);
  words.emplace_back("--fresh");
  return ask_python(locate_torch(python).python, words);
}

}  // namespace rankcheck
