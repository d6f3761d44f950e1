#include "harness/support/secret_search.h"

#include <algorithm>
#include <cctype>
#include <memory>

#include "harness/support/names.h"
#include "harness/support/secret_names.h"

namespace rankcheck {
namespace {

using Text = std::string_view;

/// No search looks further ahead, which keeps the whole linear.
constexpr std::size_t kLongestSecret = 8192;

/// A backslash ends a value since a trace is JSON, where it starts a quote or a line break.
constexpr Text kValueEnds = " \t\r\n\x1b\"'`\\,;&)]}";

constexpr auto kTokenPrefixes =
    name_list("hf_", "api_org_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-",
              "glcbt-", "glrt-", "sk-", "sk_live_", "xoxb-", "xoxp-", "xoxa-", "AKIA", "ASIA",
              "AIza", "ya29.", "pypi-", "npm_", "dapi", "wandb_v1_", "nvapi-", "eyJ");

bool is_alphanumeric(unsigned char c) { return std::isalnum(c) != 0; }
bool is_of_word(char c) { return is_alphanumeric(c) || c == '_' || c == '-' || c == '.'; }

Text take_while(Text text, const auto& holds) {
  return text.substr(0, std::ranges::find_if_not(text, holds) - text.begin());
}

Text up_to(Text text, Text ends) { return text.substr(0, text.find_first_of(ends)); }

Text skipping(Text text, Text letters) {
  return text.substr(std::min(text.find_first_not_of(letters), text.size()));
}

bool has_token_shape(Text word) {
  constexpr std::size_t kShortestTail = 16;
  return std::ranges::any_of(kTokenPrefixes, [&](Text prefix) {
    if (!word.starts_with(prefix) || word.size() < prefix.size() + kShortestTail) return false;
    const Text tail = word.substr(prefix.size());
    return take_while(tail, is_alphanumeric).size() >= kShortestTail || looks_random(tail);
  });
}

/// `rest` follows "://". A token may also stand in the user's place.
Text url_password(Text rest) {
  const Text url = up_to(rest, " \t\r\n\"\\");
  Text authority = up_to(url, "/");
  // What follows a colon is a port or, if it is no number, a password that has a slash in it.
  const Text last = authority.substr(std::min(authority.rfind(':'), authority.size()));
  if (authority.find('@') == Text::npos && last.find_first_not_of(":0123456789]") != Text::npos) {
    authority = url;
  }
  const std::size_t at = authority.rfind('@');
  if (at == Text::npos) return {};
  const Text login = authority.substr(0, at);
  const std::size_t colon = login.find(':');
  if (looks_random(login.substr(0, colon))) return login;
  return colon == Text::npos ? Text() : login.substr(colon + 1);
}

/// `rest` follows "-----BEGIN".
Text private_key(Text rest) {
  constexpr Text kHeadingEnd = "PRIVATE KEY-----";
  const std::size_t at = up_to(rest, "\n").find(kHeadingEnd);
  if (at == Text::npos) return {};
  const Text body = rest.substr(at + kHeadingEnd.size());
  return body.substr(0, std::min(body.find("-----END"), body.find('"')));
}

/// As in `api_key=args.api_key` or `password = getpass()`.
bool is_code(Text name, Text value) {
  const Text identifier = take_while(value, is_of_word);
  const Text rest = value.substr(identifier.size());
  if (rest.starts_with('(') || rest.starts_with('[') || rest.starts_with('{')) return true;
  return value == name || (value.ends_with(name) && value[value.size() - name.size() - 1] == '.');
}

/// What follows `name` in NAME=X, "name": "X", ["NAME"] = 'X' or --name X, if it is a credential.
Text named_value(Text name, Text rest, bool is_in_url) {
  constexpr std::size_t kShortestBearer = 8;
  Text value = skipping(skipping(rest, "\\\"']"), " \t");
  if (name == "Bearer" || name == "bearer") {
    value = up_to(skipping(rest, " "), kValueEnds);
    const bool is_word = std::ranges::all_of(value, [](char c) { return c >= 'a' && c <= 'z'; });
    return rest.starts_with(' ') && value.size() >= kShortestBearer && !is_word ? value : Text();
  }
  if ((name == "-u" || name == "--user") && rest.starts_with(' ')) {  // As curl's NAME:PASSWORD.
    const Text login = up_to(skipping(rest, " '"), kValueEnds);
    const std::size_t colon = login.find(':');
    return colon == Text::npos ? Text() : login.substr(colon + 1);
  }
  const bool is_option = name.starts_with("--");
  const bool is_assigned = value.starts_with('=') || value.starts_with(':');
  if (value.starts_with("==") || value.starts_with("::")) return {};
  if (!is_assigned && !((is_option || name == "login") && rest.starts_with(' '))) return {};
  const bool is_variable =
      value.starts_with('=') && std::ranges::none_of(name, [](char c) { return c >= 'a'; });
  value = skipping(value.substr(is_assigned ? 1 : 0), " \t");

  if (value.starts_with("\\\"")) value.remove_prefix(1);
  const bool is_quoted = value.starts_with('"') || value.starts_with('\'');
  if (is_quoted) {
    value = up_to(value.substr(1), value.starts_with('"') ? "\"\\\r\n" : "'\"\\\r\n");
  } else {
    for (const Text scheme : {"Basic ", "Bearer ", "Token ", "basic ", "bearer ", "token "}) {
      if (value.starts_with(scheme)) value.remove_prefix(scheme.size());
    }
    value = up_to(value, kValueEnds);
    if (is_code(name, value)) return {};
  }
  const NameUse use = is_option || is_variable || is_in_url ? NameUse::setting : NameUse::text;
  return names_secret(name, value, use, is_quoted) ? value : Text();
}

/// The length of a colour code, or of an escape such as JSON's "\n", which is no part of a word.
std::size_t escape_length(Text text) {
  for (const Text start : {"\x1b[", "\\u001b["}) {
    if (!text.starts_with(start)) continue;
    return text.size() - skipping(text.substr(start.size()), "0123456789;").size() + 1;
  }
  return text.starts_with("\\n") || text.starts_with("\\t") ? 2 : 1;
}

}  // namespace

std::vector<Text> find_secrets(Text text) {
  std::vector<Text> secrets;
  for (std::size_t at = 0; at < text.size();) {
    const Text word = take_while(text.substr(at), is_of_word);
    if (word.empty()) {
      at += escape_length(text.substr(at));
      continue;
    }
    const bool is_in_url = at > 0 && (text[at - 1] == '?' || text[at - 1] == '&');
    at += word.size();
    const Text rest = text.substr(at, kLongestSecret);
    const Text secret = has_token_shape(word)     ? word
                        : rest.starts_with("://") ? url_password(rest.substr(3))
                        : word == "-----BEGIN"    ? private_key(rest)
                                                  : named_value(word, rest, is_in_url);
    if (secret.empty()) continue;
    secrets.push_back(secret);
    at = std::to_address(secret.end()) - text.data();
  }
  return secrets;
}

}  // namespace rankcheck
