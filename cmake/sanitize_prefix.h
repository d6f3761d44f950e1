// Precompiled, and compiled to code, once for all sources of the sanitized build. Each source would
// otherwise instantiate and instrument these templates for itself, which takes most of its time.
#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <thread>

#include "harness/support/json.h"

namespace sanitize_prefix {

template <class T>
void use_containers(const T& value) {
  std::vector<T> list = {value};
  list.push_back(value);
  list.push_back(T());
  list.insert(list.end(), list.begin(), list.end());
  list = std::vector<T>(list);
  list = std::as_const(list);
  std::set<T> set = {value};
  set.insert(value);
  set = std::set<T>(set);
  std::map<std::string, T> map;
  map[""] = value;
  map = std::map<std::string, T>(map);
  std::optional<T> maybe = value;
  maybe = std::optional<T>(maybe);
  nlohmann::ordered_json json = {{"", value}, {"", list}};
  json[""] = map;
  json.at("").get_to(list);
  json.find("")->get_to(*maybe);
  EXPECT_EQ(json.get<T>(), value) << fmt::format("{}", value);
}

inline void use_libraries(const std::string& text) {
  using Json = nlohmann::ordered_json;
  use_containers(text);
  use_containers(int{});
  use_containers(std::int64_t{});
  use_containers(double{});
  Json::parse(text).dump();
  Json::parse(std::string_view(text)).contains("");
  EXPECT_THAT(text, testing::HasSubstr(""));
}

}  // namespace sanitize_prefix
