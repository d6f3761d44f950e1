// JSON as all of rankcheck's files and messages use it: enums by name, absent values as null.
#pragma once

#include <concepts>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "harness/support/errors.h"
#include "harness/support/names.h"

namespace rankcheck {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, which a trainer's messages may hold, become U+FFFD.
std::string to_text(const Json& json, int indent = -1);

}  // namespace rankcheck

namespace nlohmann {

template <rankcheck::NamedEnum Enum>
struct adl_serializer<Enum> {
  static void to_json(rankcheck::Json& json, Enum value) { json = rankcheck::name_of(value); }
  static void from_json(const rankcheck::Json& json, Enum& value) {
    const auto found = rankcheck::from_name<Enum>(json.get<std::string>());
    if (!found) throw rankcheck::HarnessError("unknown name " + rankcheck::to_text(json));
    value = *found;
  }
};

/// The library casts any float to the integer that is wanted, which is undefined beyond its range.
template <std::integral Integer>
  requires(sizeof(Integer) >= sizeof(int))
struct adl_serializer<Integer> {
  static void to_json(auto& json, Integer value) { ::nlohmann::to_json(json, value); }
  static void from_json(const auto& json, Integer& value) {
    using Limits = std::numeric_limits<Integer>;
    if (json.is_number_float()) {
      const auto number = json.template get<double>();
      if (number < static_cast<double>(Limits::min()) ||
          number >= static_cast<double>(Limits::max())) {
        throw rankcheck::HarnessError(json.dump() + " is out of an integer's range");
      }
    }
    ::nlohmann::from_json(json, value);
  }
};

template <class T>
struct adl_serializer<std::optional<T>> {
  static void to_json(rankcheck::Json& json, const std::optional<T>& value) {
    json = value ? rankcheck::Json(*value) : rankcheck::Json();
  }
  static void from_json(const rankcheck::Json& json, std::optional<T>& value) {
    value = json.is_null() ? std::nullopt : std::optional(json.get<T>());
  }
};

}  // namespace nlohmann

/// Defines `to_json` and `from_json` for a struct. A key that is absent keeps its default. They are
/// templates so that only the files which call them pay for compiling them.
#define RANKCHECK_JSON_FIELDS(Type, ...)                                              \
  template <std::same_as<Json> SameJson>                                              \
  void to_json(SameJson& nlohmann_json_j, const Type& nlohmann_json_t) {              \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))          \
  }                                                                                   \
  template <std::same_as<Json> SameJson>                                              \
  void from_json(const SameJson& nlohmann_json_j, Type& nlohmann_json_t) {            \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(RANKCHECK_JSON_READ_FIELD, __VA_ARGS__)) \
  }
#define RANKCHECK_JSON_READ_FIELD(field)                                               \
  if (const auto found = nlohmann_json_j.find(#field); found != nlohmann_json_j.end()) \
    found->get_to(nlohmann_json_t.field);
