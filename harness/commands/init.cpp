#include "harness/commands/init.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include "harness/commands/exit_status.h"
#include "harness/results/text.h"
#include "harness/support/json.h"
#include "harness/support/layout.h"
#include "harness/support/user_files.h"

namespace rankcheck {
namespace {

constexpr const char* kAdapter = "rankcheck_adapter.py";

std::string run_table() {
  return fmt::format(R"([run]
trainer = "{}"
# "virtual" adds the rules of CUDA and NCCL, and needs no GPU.
backend = ["gloo", "virtual"]
# To accept a finding, start a file with `rankcheck run --write-known known.toml`.
# known = "known.toml"
)",
                     kAdapter);
}

std::string compare_table(const std::vector<std::string>& script) {
  const std::string command = shell_command(script);
  if (printable(command) != command) {
    throw UsageError(fmt::format(
        "the command has a credential or a control character, which {} should not hold: {}",
        kConfigFile, printable(command)));
  }
  std::vector<std::string> words;
  words.reserve(script.size());
  for (const std::string& word : script)
    words.push_back(to_text(word));  // JSON's strings are TOML's.
  return fmt::format(R"([compare]
command = [{}]
ranks = [2]
# A script that is written for CUDA needs no GPU on this backend.
# backend = "virtual"
)",
                     fmt::join(words, ", "));
}

bool is_taken(const fs::path& file) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(file, absent));
}

void write_new(const fs::path& file, const std::string& text) {
  if (is_taken(file)) {
    std::cout << fmt::format("Kept {}, which exists.\n", file.string());
    return;
  }
  write_all(open_file(file, O_WRONLY | O_CREAT | O_EXCL), text, file);
  std::cout << fmt::format("Wrote {}.\n", file.string());
}

}  // namespace

int write_starting_files(const std::vector<std::string>& script) {
  return exit_status([&] {
    const std::string table = script.empty() ? run_table() : compare_table(script);
    const bool has_config = is_taken(kConfigFile);
    write_new(kConfigFile, "format = 1\n\n" + table);
    if (has_config)
      std::cout << fmt::format("Add this table to it, unless it has one:\n\n{}\n", table);
    if (script.empty()) {
      write_new(kAdapter, read_file(python_folder() / "rankcheck/_adapter_template.py"));
      std::cout << fmt::format("Next, fill in {}, and try `rankcheck run gradient-sync`.\n",
                               kAdapter);
    } else {
      std::cout << "Next, run `rankcheck compare`.\n";
    }
    return Conclusion::passed;
  });
}

}  // namespace rankcheck
