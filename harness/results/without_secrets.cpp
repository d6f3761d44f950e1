#include "harness/results/without_secrets.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "harness/results/text.h"
#include "harness/support/large_files.h"
#include "harness/support/secrets.h"

namespace rankcheck {
namespace {

class Hider {
 public:
  explicit Hider(const Secrets& secrets) : secrets_(secrets) {}

  [[nodiscard]] bool has_found_any() const { return has_found_any_; }

  void hide(std::string& text) {
    std::string hidden = secrets_.hide(text);
    has_found_any_ |= hidden != text;
    text = std::move(hidden);
  }

  void hide(std::optional<std::string>& text) {
    if (text) hide(*text);
  }

  void hide(Finding& finding) {
    for (std::string* text : {&finding.message, &finding.detail, &finding.likely}) hide(*text);
    hide(finding.source);
    hide(finding.tensor);
  }

  void hide_in_name(CaseResult& result) {
    if (!runs_script(result.scenario)) return;
    hide(result.trainer);
    hide(result.id);
    std::ranges::replace(result.id, '*', '-');  // It names a folder.
  }

  void hide_in_texts(CaseResult& result) {
    hide(result.reason);
    for (Finding& finding : result.findings) hide(finding);
    for (Finding& finding : result.consequences) hide(finding);
    for (std::string& copy : result.originals) hide(copy);
    for (std::string& gap : result.gaps) hide(gap);
    for (std::string& note : result.notes) hide(note);
    for (std::string& tail : result.log_tails) hide(tail);
    for (auto& [kind, reason] : result.known) hide(reason);
  }

 private:
  const Secrets& secrets_;
  bool has_found_any_ = false;
};

std::string read_block(const Descriptor& file, std::uintmax_t offset, const fs::path& name) {
  std::string bytes(kKeptEndBytes, '\0');
  const ssize_t count = ::pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (count < 0) throw_errno("cannot read " + name.string());
  bytes.resize(count);
  return bytes;
}

}  // namespace

void hide_secrets_in_name(CaseResult& result) { Hider(process_secrets()).hide_in_name(result); }

void hide_secrets_in_texts(CaseResult& result) { Hider(process_secrets()).hide_in_texts(result); }

bool hide_secrets_in_stored(Results& results) {
  Secrets secrets = process_secrets();
  const bool is_watched = runs_script(results.command);
  if (is_watched && !results.cases.empty()) secrets.learn(shell_words(results.cases[0].rerun));
  Hider hider(secrets);
  for (std::string& shortfall : results.shortfalls) hider.hide(shortfall);
  for (CaseResult& result : results.cases) {
    hider.hide_in_name(result);
    hider.hide_in_texts(result);
    if (is_watched) hider.hide(result.rerun);
  }
  return hider.has_found_any();
}

void copy_without_secrets(const fs::path& from, const fs::path& to, bool only_ends) {
  const Descriptor source = open_file(from, O_RDONLY);
  const Descriptor copy = open_file(to, O_WRONLY | O_CREAT | O_EXCL);
  fs::permissions(to, fs::status(from).permissions());
  // A log has zeros where its middle was freed.
  const bool is_log = from.extension() == ".log" || from.extension() == ".trace";
  const auto write = [&](const std::string& block) {
    const bool is_text = is_log || block.find('\0') == std::string::npos;
    write_all(copy, is_text ? process_secrets().hide(block) : process_secrets().overwrite(block),
              to);
  };

  const std::uintmax_t size = fs::file_size(from);
  if (only_ends && size > 2 * kKeptEndBytes) {
    write(read_block(source, 0, from));
    write(fmt::format("\n[rankcheck left out {} bytes here]\n", size - (2 * kKeptEndBytes)));
    write(read_block(source, size - kKeptEndBytes, from));
    return;
  }
  for (std::uintmax_t offset = 0; offset < size;) {
    std::string block = read_block(source, offset, from);
    if (block.empty()) break;
    // A block ends with a line, so that no credential lies across two.
    const std::size_t line_end = block.rfind('\n');
    if (offset + block.size() < size && line_end != std::string::npos) block.resize(line_end + 1);
    offset += block.size();
    write(block);
  }
}

}  // namespace rankcheck
