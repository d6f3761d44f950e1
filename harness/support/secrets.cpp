#include "harness/support/secrets.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "harness/support/json.h"
#include "harness/support/secret_names.h"
#include "harness/support/secret_search.h"
#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// A shorter value occurs in too many innocent places, and is hidden only after its name.
constexpr std::size_t kShortestKnown = 4;
/// A shorter one is hidden only as a whole word.
constexpr std::size_t kShortestUnmistakable = 8;

std::string respelt(std::string_view value, const auto& spell_sign) {
  std::string text;
  for (const char c : value) {
    const bool is_plain = std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '.' || c == '_';
    text += is_plain || c == '-' ? std::string(1, c) : spell_sign(c);
  }
  return text;
}

bool is_whole_word(std::string_view text, std::size_t start, std::size_t end) {
  const auto is_letter = [&](std::size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  return (start == 0 || !is_letter(start - 1)) && !is_letter(end);
}

Secrets& given_secrets() {
  static Secrets secrets = [] {
    Secrets given;
    for (const char* list : {"/proc/self/cmdline", "/proc/self/environ"}) {
      given.learn(split(read_file(list), '\0'));
    }
    return given;
  }();
  return secrets;
}

}  // namespace

void Secrets::learn(const std::vector<std::string>& words) {
  std::string_view option;
  for (const std::string_view word : words) {
    if (names_secret(option, word, NameUse::setting, /*is_quoted=*/true)) add(word);
    const std::string with_option = fmt::format("{} {}", option, word);
    for (const std::string_view secret : find_secrets(with_option)) add(secret);
    const std::size_t equals = word.find('=');
    const std::string_view name = word.substr(0, equals);
    const bool is_name = name.find_first_of(" /") == std::string_view::npos;
    if (is_name && equals != std::string_view::npos &&
        names_secret(name, word.substr(equals + 1), NameUse::setting, /*is_quoted=*/true)) {
      add(word.substr(equals + 1));
    }
    option = is_name && name == word && word.starts_with('-') ? word : "";
  }
}

/// Also as it reads in JSON, in a URL, in a shell's quotes and in the id of a case.
void Secrets::add(std::string_view value) {
  if (value.size() < kShortestKnown) return;
  const std::string json = to_text(value);
  values_.insert({
      std::string(value),
      json.substr(1, json.size() - 2),
      respelt(value, [](unsigned char c) { return fmt::format("%{:02X}", c); }),
      respelt(value, [](char c) { return c == '\'' ? R"('\'')" : std::string(1, c); }),
      respelt(value, [](char) { return std::string("-"); }),
  });
}

std::vector<std::string_view> Secrets::find_known(std::string_view text) const {
  std::vector<std::string_view> found;
  for (const std::string_view value : values_) {
    for (std::size_t at = 0; (at = text.find(value, at)) != std::string_view::npos; ++at) {
      if (value.size() >= kShortestUnmistakable || is_whole_word(text, at, at + value.size())) {
        found.push_back(text.substr(at, value.size()));
      }
    }
    // A log or a message that was cut short may start or end within it.
    if (!looks_random(value)) continue;
    for (std::size_t size = kShortestUnmistakable; size < value.size(); ++size) {
      if (text.starts_with(value.substr(value.size() - size)))
        found.push_back(text.substr(0, size));
      if (text.ends_with(value.substr(0, size))) found.push_back(text.substr(text.size() - size));
    }
  }
  return found;
}

std::string Secrets::hide(std::string_view text) const {
  std::vector<std::string_view> secrets = find_secrets(text);
  std::ranges::copy(find_known(text), std::back_inserter(secrets));
  std::ranges::sort(secrets, {}, [](std::string_view secret) { return secret.data(); });
  std::string hidden;
  std::size_t done = 0;
  for (const std::string_view secret : secrets) {
    const std::size_t start = secret.data() - text.data();
    if (start > done || hidden.empty())
      hidden.append(text.substr(done, start - done)).append("***");
    done = std::max(done, start + secret.size());
  }
  return hidden.append(text.substr(done));
}

std::string Secrets::overwrite(std::string bytes) const {
  for (const std::string_view secret : find_known(bytes)) {
    if (secret.size() < kShortestUnmistakable) continue;  // A tensor may have these bytes.
    std::fill_n(bytes.begin() + (secret.data() - bytes.data()), secret.size(), '*');
  }
  return bytes;
}

const Secrets& process_secrets() { return given_secrets(); }

void add_process_secrets(const std::vector<std::string>& words) { given_secrets().learn(words); }

}  // namespace rankcheck
