#include "harness/support/json.h"

namespace rankcheck {

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rankcheck
