#include "harness/commands/revisions/repository.h"

#include <fmt/format.h>

#include <utility>

#include "harness/support/text.h"

namespace rankcheck::revisions {
namespace {

/// A partial clone downloads files as it checks them out.
constexpr Seconds kGitLimit{3600};

/// What the source's settings must not bring along: its layout, its hooks, its background work.
constexpr const char* kOverrides = R"([core]
  bare = false
  sparseCheckout = false
  hooksPath = /dev/null
  fsmonitor = false
[submodule]
  recurse = false
[gc]
  auto = 0
[maintenance]
  auto = false
)";

ProcessEnd try_git(const fs::path& folder, std::vector<std::string> arguments,
                   const Variables& environment = environment_outside_git(),
                   std::string_view input = "") {
  arguments.insert(arguments.begin(), "git");
  return capture({std::move(arguments), environment, folder}, kGitLimit, input);
}

std::string output_of(const ProcessEnd& end, std::string_view command) {
  if (end.succeeded()) return end.output;
  throw HarnessError(fmt::format("git {} {}: {}", command, end.account, end.errors));
}

ProcessEnd ask(const Repository& repository, std::vector<std::string> arguments) {
  // A submodule's settings may name a work tree that is gone, which git would try to enter.
  arguments.insert(arguments.begin(), {"--git-dir=.", "--work-tree=."});
  return try_git(repository.git_folder, std::move(arguments));
}

/// Nothing if the user has never fetched it.
std::optional<Repository> find_submodule(const Repository& parent, const std::string& name,
                                         const fs::path& path) {
  if (parent.checkout && fs::exists(*parent.checkout / path / ".git")) {
    return Repository::find(*parent.checkout / path);
  }
  for (const fs::path& owner : {parent.git_folder, parent.common_folder}) {
    const fs::path folder = owner / "modules" / name;
    if (fs::exists(folder / "HEAD")) return Repository{folder, folder};
  }
  return std::nullopt;
}

}  // namespace

const Variables& environment_outside_git() {
  static const Variables kEnvironment = [] {
    Variables variables = current_environment();
    const ProcessEnd listed = try_git("/", {"rev-parse", "--local-env-vars"}, variables);
    for (const std::string& name : split(output_of(listed, "rev-parse"), '\n')) {
      // These two carry settings, such as the safe.directory of a CI job.
      if (name != "GIT_CONFIG_COUNT" && name != "GIT_CONFIG_PARAMETERS") variables.erase(name);
    }
    return variables;
  }();
  return kEnvironment;
}

Repository Repository::find(const std::optional<fs::path>& folder) {
  const fs::path place = folder ? fs::absolute(*folder) : fs::current_path();
  const Variables environment = folder ? environment_outside_git() : current_environment();
  const auto rev_parse = [&](const char* what) {
    return try_git(place, {"rev-parse", "--path-format=absolute", what}, environment);
  };
  const ProcessEnd found = rev_parse("--git-dir");
  if (!found.succeeded()) {
    throw UsageError(fmt::format("cannot use {} as a git repository; name one with --repo\n{}",
                                 place.string(), found.errors));
  }
  Repository repository{found.output, output_of(rev_parse("--git-common-dir"), "rev-parse")};
  if (const ProcessEnd top = rev_parse("--show-toplevel"); top.succeeded()) {
    repository.checkout = fs::canonical(top.output);
    repository.start = output_of(rev_parse("--show-prefix"), "rev-parse");
  }
  return repository;
}

std::string Repository::resolve(const std::string& option, const std::string& revision) const {
  const auto verify = [&](const std::string& name) {
    return ask(*this, {"rev-parse", "--verify", "--quiet", "--end-of-options", name});
  };
  // In two steps, since a revision such as ":/words" would take a suffix as more of its words.
  ProcessEnd end = verify(revision);
  if (end.succeeded()) end = verify(end.output + "^{commit}");
  if (end.succeeded() && !end.output.starts_with('^')) return end.output;
  throw UsageError(fmt::format(
      "{}: '{}' names no commit in {}{}", option, revision, checkout.value_or(git_folder).string(),
      shallow_commits().empty() ? "" : ", a shallow clone; try `git fetch --unshallow --tags`"));
}

std::vector<std::string> Repository::list_files(std::vector<std::string> options) const {
  options.insert(options.begin(), {"--git-dir=" + git_folder.string(), "--work-tree=.", "-c",
                                   "core.fsmonitor=false", "ls-files", "-z"});
  return split(output_of(try_git(checkout.value(), std::move(options)), "ls-files"), '\0');
}

std::vector<std::string> Repository::shallow_commits() const {
  const fs::path list = common_folder / "shallow";
  return split(fs::exists(list) ? read_file(list) : "", '\n');
}

Worktree::Worktree(Repository source, fs::path folder)
    : source_(std::move(source)), folder_(std::move(folder)) {
  const auto answer = [&](const std::vector<std::string>& question) {
    return output_of(ask(source_, question), question.front());
  };
  fs::create_directories(folder_);
  git({"init", "--quiet",
       "--template=", "--object-format=" + answer({"rev-parse", "--show-object-format"})});

  const fs::path own = folder_ / ".git";
  const fs::path& theirs = source_.common_folder;
  replace_file(own / "objects/info/alternates", (theirs / "objects").string() + "\n");
  if (fs::exists(theirs / "shallow")) fs::copy_file(theirs / "shallow", own / "shallow");
  // The settings have the filters that files go through, and the remote of a partial clone.
  git({"config", "include.path", theirs / "config"});
  replace_file(own / "config", read_file(own / "config") + kOverrides);
  // A build may take its version from `git describe`.
  const std::string refs = answer(
      {"for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags", "refs/replace"});
  if (!refs.empty()) git({"update-ref", "--stdin"}, refs + "\n");
}

std::string Worktree::git(const std::vector<std::string>& arguments, std::string_view input) const {
  Variables environment = environment_outside_git();
  // Whatever a build has done to the folder, git must not go looking for another repository.
  environment["GIT_DIR"] = folder_ / ".git";
  environment["GIT_WORK_TREE"] = folder_;
  return output_of(try_git(folder_, arguments, environment, input), arguments.front());
}

void Worktree::check_out(const std::string& commit) const {
  // Build tools and Python take a file of the same size and second for the same file.
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(folder_), {})) {
    if (entry.filename() != ".git") fs::remove_all(entry);
  }
  git({"checkout", "--quiet", "--force", "--detach", commit, "--"});
  if (fs::exists(folder_ / ".gitmodules")) check_out_submodules();
}

void Worktree::check_out_submodules() const {
  constexpr std::string_view kBefore = "submodule.";
  constexpr std::string_view kAfter = ".path";
  for (const std::string& setting : split(git({"config", "-zl", "--file=.gitmodules"}), '\0')) {
    const std::string key = setting.substr(0, setting.find('\n'));
    if (!key.starts_with(kBefore) || !key.ends_with(kAfter) || key == setting) continue;
    const std::string name = key.substr(kBefore.size(), key.rfind('.') - kBefore.size());
    const std::string path = setting.substr(key.size() + 1);

    // "160000 HASH 0\tPATH", unless the file lists a submodule that is gone.
    const std::vector<std::string> entry =
        split(git({"ls-files", "--stage", "--", ":(literal)" + path}), ' ');
    if (entry.empty() || entry.front() != "160000") continue;
    if (std::optional<Repository> source = find_submodule(source_, name, path)) {
      Worktree(*std::move(source), folder_ / path).check_out(entry.at(1));
    }
  }
}

}  // namespace rankcheck::revisions
