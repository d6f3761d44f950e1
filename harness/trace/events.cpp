#include "harness/trace/events.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace rankcheck {
namespace {

std::vector<TensorData> read_operands(const Json& entries) {
  std::vector<TensorData> operands;
  for (const Json& entry : entries) {
    operands.push_back({.dtype = entry.at("dtype"),
                        .shape = checked_shape(entry.at("shape")),
                        .device = entry.at("device")});
  }
  return operands;
}

}  // namespace

std::string Collective::signature() const {
  // A gather's or scatter's other side exists on the root alone, and an all-gather's inputs and
  // an all-to-all's splits may be uneven.
  const bool by_outputs = operation.starts_with("all_gather") || operation == "scatter";
  std::vector<std::string> parts;
  for (const TensorData& operand : by_outputs ? outputs : inputs) {
    parts.push_back(operation.starts_with("all_to_all") ? operand.dtype : operand.description());
  }
  if (parts.size() > 1 && std::ranges::count(parts, parts.front()) == std::ssize(parts)) {
    parts = {fmt::format("{} x {}", parts.size(), parts.front())};
  }
  if (!options.empty()) parts.push_back(options);
  return fmt::format("{}({})", operation, fmt::join(parts, ", "));
}

void from_json(const Json& event, Collective& collective) {
  collective = {.operation = event.at("operation"),
                .group = event.at("group"),
                .group_size = event.at("group_size"),
                .inputs = read_operands(event.at("inputs")),
                .outputs = read_operands(event.at("outputs")),
                .options = event.at("options")};
  const auto read = [&](const char* key, auto& field) {
    if (event.contains(key)) event.at(key).get_to(field);
  };
  read("peer", collective.peer);
  read("tag", collective.tag);
  read("members", collective.members);
  read("source", collective.source);
  read("labels", collective.labels);
  read("handling", collective.handling);
  read("exchange", collective.exchange);
  const int number = collective.exchange.value_or(Exchange()).number;
  if (number < 0 || number >= kMostExchanges) {
    throw HarnessError("an exchange has an impossible number");
  }
}

Shape checked_shape(Shape shape) {
  std::int64_t room = std::int64_t{1} << 48;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > room) throw HarnessError("a tensor's shape is impossible");
    if (size > 0) room /= size;
  }
  return shape;
}

}  // namespace rankcheck
