#include "harness/checks/liveness/transfers.h"

#include "harness/support/text.h"

namespace rankcheck {

bool is_transfer(std::string_view operation) { return operation == "send" || operation == "recv"; }

std::optional<int> Transfer::peer(int world) const {
  int rank = member.value_or(-1);
  if (const std::vector<int>& members = group.second; !members.empty()) {
    rank = 0 <= rank && rank < std::ssize(members) ? members[rank] : -1;
  } else if (group_size != world) {
    return std::nullopt;
  }
  return 0 <= rank && rank < world ? std::optional(rank) : std::nullopt;
}

std::optional<Transfer> transfer_of(const Collective& call) {
  if (!is_transfer(call.operation)) return std::nullopt;
  constexpr std::string_view kPrefix = "peer ";
  const std::string_view options = call.options;
  const std::size_t comma = std::min(options.find(','), options.size());
  Transfer transfer{.group = {call.group, call.members},
                    .group_size = call.group_size,
                    .is_send = call.operation == "send",
                    .tag = std::string(options.substr(comma))};
  if (options.starts_with(kPrefix)) {
    transfer.member = parse_number<int>(options.substr(kPrefix.size(), comma - kPrefix.size()));
  }
  return transfer;
}

}  // namespace rankcheck
