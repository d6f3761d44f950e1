#include "harness/support/secret_names.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

#include "harness/support/files.h"
#include "harness/support/has.h"
#include "harness/support/names.h"

namespace rankcheck {
namespace {

/// A name with a word that ends in one of these is a credential's.
constexpr auto kSecretWords =
    name_list("password", "passwd", "passphrase", "secret", "credential", "credentials", "apikey",
              "accesskey", "secretkey", "authtoken", "accesstoken", "apitoken", "hftoken",
              "authorization", "webhook");

/// These have innocent meanings too.
constexpr auto kDoubtfulWords = name_list("token", "pass", "pwd", "pw", "auth", "pat", "cookie");
constexpr auto kRarelySecretWords = name_list("key", "sig", "signature", "login");

/// Before any of those, one of these settles that it is a credential.
constexpr auto kServices =
    name_list("api", "access", "auth", "private", "bearer", "refresh", "session", "account",
              "license", "encryption", "signing", "hf", "hub", "huggingface", "wandb", "comet",
              "neptune", "openai", "kaggle", "github", "gh", "gitlab", "slack", "db", "mysql");

/// And one of these that it is a model's token or pass.
constexpr auto kOfModels =
    name_list("pad", "padding", "eos", "bos", "eot", "eod", "unk", "sep", "cls", "mask", "blank",
              "start", "end", "stop", "special", "placeholder", "initializer", "instance", "class",
              "image", "video", "audio", "per", "first", "last", "next", "max", "min", "num",
              "forward", "backward", "single", "multi");

/// A name that ends in one of these tells of a credential, and does not hold it.
constexpr auto kOfOtherThings =
    name_list("file", "path", "dir", "name", "env", "var", "id", "ids", "length", "type", "helper");

constexpr auto kSwitches =
    name_list("true", "false", "yes", "no", "on", "off", "none", "null", "auto", "str");

bool is_digit(unsigned char c) { return std::isdigit(c) != 0; }

/// "HF_TOKEN", "--hf-token" and "hfToken" all give "hf" and "token".
std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words;
  unsigned char before = ' ';
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) {
      if (std::isalpha(before) == 0 || (std::islower(before) != 0 && std::isupper(letter) != 0)) {
        words.emplace_back();
      }
      words.back() += static_cast<char>(std::tolower(letter));
    }
    before = letter;
  }
  return words;
}

/// A switch, a count, a placeholder, or the file that has the credential.
bool is_plainly_public(std::string_view value) {
  constexpr std::size_t kShortestSecretNumber = 6;
  if (value.find_first_not_of("* ") == std::string_view::npos) return true;
  if (value.size() < kShortestSecretNumber && std::ranges::all_of(value, is_digit)) return true;
  if (value.starts_with("--") || value.starts_with("${") || value.ends_with(".py")) return true;
  if (value.starts_with('<') && value.ends_with('>')) return true;
  const std::vector<std::string> words = words_of_name(value);
  if (words.size() == 1 && words[0].size() == value.size() && has(kSwitches, words[0])) return true;
  std::error_code absent;
  return value.find('/') != std::string_view::npos && fs::exists(value, absent);
}

}  // namespace

bool names_secret(std::string_view name, std::string_view value, NameUse use, bool is_quoted) {
  constexpr std::size_t kShortestLiteral = 8;
  const std::vector<std::string> words = words_of_name(name);
  if (words.empty() || has(kOfOtherThings, words.back())) return false;
  bool is_sure = false;
  bool is_possible = use == NameUse::setting && has(kServices, words.back());  // As --wandb KEY.
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    const std::string before = at == 0 ? "" : words[at - 1];
    is_sure |= std::ranges::any_of(kSecretWords, [&](auto end) { return word.ends_with(end); });
    const bool is_doubtful = has(kDoubtfulWords, word);
    if ((!is_doubtful && !has(kRarelySecretWords, word)) || has(kOfModels, before)) continue;
    is_possible = true;
    if (at + 1 < words.size()) continue;
    const bool is_given =
        use == NameUse::setting || (is_quoted && value.size() >= kShortestLiteral);
    // An option such as --label-key names a column, but a variable such as MY_KEY hardly does.
    const bool is_own_key = word == "key" && use == NameUse::setting &&
                            value.size() >= kShortestLiteral &&
                            (name == "--key" || name.ends_with("KEY"));
    is_sure |= has(kServices, before) || (is_doubtful && is_given) || is_own_key;
  }
  return (is_sure || (is_possible && looks_random(value))) && !is_plainly_public(value);
}

bool looks_random(std::string_view value) {
  constexpr int kShortestRun = 8;
  constexpr int kLongRun = 16;
  int run = 0;
  int changes = 0;
  unsigned char before = ' ';
  for (const unsigned char letter : value) {
    run = std::isalnum(letter) != 0 ? run + 1 : 0;
    changes = run < 2 ? 0 : changes + static_cast<int>(is_digit(letter) != is_digit(before));
    if ((run >= kShortestRun && changes >= 3) || (run >= kLongRun && changes >= 1)) return true;
    before = letter;
  }
  return false;
}

}  // namespace rankcheck
