// Finds credentials in text by their shape, or by what stands before them.
#pragma once

#include <string_view>
#include <vector>

namespace rankcheck {

/// The parts of `text` that are the value of a secret name ("password: X", "--token X"), the
/// password of a URL, a bearer token, a private key, or a token with a well-known prefix. They
/// come in the order of the text. It takes linear time, as a log can be of any length.
std::vector<std::string_view> find_secrets(std::string_view text);

}  // namespace rankcheck
