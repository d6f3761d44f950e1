#include "harness/commands/bisect/releases.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <utility>

#include "harness/support/choices.h"
#include "harness/support/text.h"

namespace rankcheck::bisect {
namespace {

/// A release with no wheel is compiled.
constexpr Seconds kPipLimit{3600};

void check_package(const std::string& name) {
  const auto is_letter = [](unsigned char each) { return std::isalnum(each) != 0; };
  const auto fits = [&](char each) {
    return is_letter(each) || each == '-' || each == '_' || each == '.';
  };
  if (name.empty() || !is_letter(name.front()) || !std::ranges::all_of(name, fits)) {
    throw UsageError(fmt::format("--versions: expected the name of a package, found '{}'", name));
  }
}

}  // namespace

bool is_torch(std::string_view package) {
  return std::ranges::equal(package, std::string_view("torch"), {},
                            [](unsigned char each) { return std::tolower(each); });
}

Releases::Releases(std::string python, std::string package, const std::string& good,
                   const std::string& bad)
    : python_(std::move(python)), package_(std::move(package)) {
  check_package(package_);
  if (good == bad) throw UsageError("--good and --bad are the same release");
  if (!capture(pip({"--version"}), kPipLimit).succeeded()) {
    throw UsageError(fmt::format(
        "--versions: {0} has no pip to install the releases with. `{0} -m ensurepip` adds it",
        python_));
  }
  std::vector<Revision> all = list_versions(false);
  if (std::ranges::count(all, good) + std::ranges::count(all, bad) < 2) all = list_versions(true);

  const auto find = [&](const char* option, const std::string& version) {
    const auto found = std::ranges::find(all, version);
    if (found != all.end()) return found;
    throw UsageError(fmt::format("{}: {}", option, unknown_name("release", version, all)));
  };
  const auto oldest = find("--good", good);
  const auto newest = find("--bad", bad);
  if (newest > oldest) throw UsageError("--bad is older than --good; are they swapped?");
  versions_.assign(newest, oldest + 1);
}

Process Releases::pip(const std::vector<std::string>& arguments) const {
  Process process{{python_, "-m", "pip", "--disable-pip-version-check", "--no-input"}};
  process.argv.insert(process.argv.end(), arguments.begin(), arguments.end());
  return process;
}

/// Newest first.
std::vector<Revision> Releases::list_versions(bool with_prereleases) const {
  constexpr std::string_view kHeading = "Available versions: ";
  Process process = pip({"index", "versions", package_});
  if (with_prereleases) process.argv.emplace_back("--pre");
  process.environment["PIP_QUIET"] = "0";
  const ProcessEnd end = capture(process, kPipLimit);
  for (std::string& line : split(end.output, '\n')) {
    if (!line.starts_with(kHeading)) continue;
    std::erase(line, ',');
    return split(line.substr(kHeading.size()), ' ');
  }
  if (!with_prereleases) return {};  // It may have no others.
  throw UsageError(fmt::format("--versions: the pip of {} lists no releases of {}\n{}", python_,
                               package_, end.errors));
}

std::vector<Revision> Releases::suspects(const Bounds& bounds) const {
  const auto newest = std::ranges::find(versions_, bounds.bad);
  return {newest, std::max(newest, std::ranges::find_first_of(versions_, bounds.good))};
}

Revision Releases::choose(const Bounds& bounds) const {
  const std::vector<Revision> left = suspects(bounds);
  const std::ptrdiff_t middle = std::ssize(left) / 2;
  std::ptrdiff_t best = 2 * std::ssize(left);
  for (std::ptrdiff_t at = 1; at < std::ssize(left); ++at) {
    const bool is_nearer = std::abs(at - middle) < std::abs(best - middle);
    if (is_nearer && !bounds.skipped.contains(left[at])) best = at;
  }
  return left.at(best);
}

std::vector<Revision> Releases::parents(const Revision& revision) const {
  if (revision == versions_.back()) return {};
  return {*(std::ranges::find(versions_, revision) + 1)};
}

Setting Releases::set_up(const Revision& revision, const std::vector<Word>& command,
                         const fs::path& logs) {
  // By this name the probe tells a library from the user's code, whose lines a finding names.
  const fs::path tree = scratch_.path() / "site-packages";
  fs::remove_all(tree);
  Process install = pip({"install", "--no-user", "--no-compile", "--target", tree,
                         fmt::format("{}=={}", package_, revision)});
  // Each release of torch loads only with its own releases of NVIDIA's libraries.
  if (!is_torch(package_)) install.argv.emplace_back("--no-deps");
  const ProcessEnd end = run_logged(install, logs / kBuildLog, kPipLimit);
  if (!end.succeeded()) throw NoVerdict(describe_failure("pip", end, logs / kBuildLog));

  Setting setting{{},
                  fs::current_path(),
                  current_environment(),
                  {.tree = tree, .checkout = tree, .must_be_imported = true}};
  for (const Word& word : command) setting.arguments.push_back(word.text);
  prepend_path(setting.environment, "PYTHONPATH", tree);
  for (const fs::path& file : fs::recursive_directory_iterator(tree)) {
    if (file.extension() == ".py") setting.code.changed.push_back(file.lexically_relative(tree));
  }
  return setting;
}

}  // namespace rankcheck::bisect
