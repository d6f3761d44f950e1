// Which options, variables and keys hold a credential, going by their names.
#pragma once

#include <cstdint>
#include <string_view>

namespace rankcheck {

/// Where a name stands.
enum class NameUse : std::uint8_t {
  setting,  ///< An option, an environment variable or a parameter of a URL.
  text,     ///< A line of a log or of source code, where "token" usually means a piece of text.
};

/// Whether `value` is a credential, as that of "--hf-token" or "db_password" is and that of
/// "--tokenizer", "--max-tokens" or "pad_token" is not. Under a name that may mean either, such as
/// "key", it is one if it looks random. `is_quoted` tells a string literal from code.
bool names_secret(std::string_view name, std::string_view value, NameUse use, bool is_quoted);

/// It has a long run of letters and digits that alternate more than those of "resnet50" do.
bool looks_random(std::string_view value);

}  // namespace rankcheck
