#include "harness/checks/consistency/dataflow.h"

#include <algorithm>
#include <numeric>

namespace rankcheck::watch {
namespace {

bool is_among(int number, ExchangeSet set) { return ((set >> number) & 1) != 0; }

bool reduces(const Collective& call) { return call.operation.find("reduce") != std::string::npos; }

std::optional<Traffic> traffic_of(const Collective& call, Content content) {
  const Exchange& exchange = *call.exchange;
  if (content == Content::other) return std::nullopt;
  if (content == Content::weights) {
    return call.steps_done > 0 ? std::optional(Traffic::weights) : std::nullopt;
  }
  if (content == Content::gradients) {
    return exchange.in_backward ? Traffic::backward : Traffic::gradients;
  }
  if (call.is_transfer()) return Traffic::transfers;
  if (!exchange.in_graph) return Traffic::detached;
  if (call.operation.starts_with("all_to_all")) return Traffic::dispatch;
  const bool adds_parts = reduces(call) && exchange.is_layer_output;
  return adds_parts ? Traffic::sums : Traffic::gathers;
}

}  // namespace

Components::Components(int ranks) : labels_(ranks) { std::iota(labels_.begin(), labels_.end(), 0); }

void Components::join(int first, int second) {
  const int from = labels_.at(second);
  const int to = labels_.at(first);
  std::ranges::replace(labels_, from, to);
}

/// A tensor that a rank only passes on keeps the origin that it had on its sender.
Content Dataflow::content_of(int sender, const Exchange& exchange) const {
  if (exchange.content != Content::other) return exchange.content;
  Content content = Content::other;
  for (const auto& [number, receipt] : ranks_.at(sender).receipts) {
    if (is_among(number, exchange.relays)) content = std::max(content, receipt.content);
  }
  return content;
}

void Dataflow::add(int sender, const Collective& sent, int receiver, const Collective& received) {
  if (sender == receiver || !sent.exchange || !received.exchange) return;
  const Exchange& exchange = *sent.exchange;
  if (!exchange.sends || !received.exchange->receives) return;
  Rank& rank = ranks_.at(receiver);
  const int number = received.exchange->number;
  rank.by_sender[sender] |= ExchangeSet{1} << number;
  const Content content = content_of(sender, exchange);
  const std::optional<Traffic> traffic = traffic_of(sent, content);
  if (!traffic) return;

  Receipt& receipt = rank.receipts[number];
  receipt.content = std::max(receipt.content, content);
  const bool is_news = receipt.from.emplace(sender, *traffic).second;
  if (is_news && is_among(number, rank.used)) connect(sender, receiver, *traffic);

  if (sender > receiver || exchange.weight == 0 || !exchange.in_graph) return;
  PairFlow& pair = flows_[{sender, receiver}];
  if (reduces(sent)) pair.summed.insert(exchange.weight);
  if (exchange.digest != 0 && exchange.digest == received.exchange->digest) {
    pair.identical.insert(exchange.weight);
    pair.sends_identical_matrices |= exchange.is_matrix;
  }
}

void Dataflow::add(int rank, const Step& step) {
  Rank& own = ranks_.at(rank);
  own.is_given_gradients |= step.is_given_gradient;
  ExchangeSet used = step.loss_exchanges;
  for (const ExchangeSet each : step.gradient_exchanges) used |= each;
  const ExchangeSet news = used & ~std::exchange(own.used, own.used | used);
  for (const auto& [number, receipt] : own.receipts) {
    if (!is_among(number, news)) continue;
    for (const auto& [sender, traffic] : receipt.from) connect(sender, rank, traffic);
  }
}

void Dataflow::connect(int sender, int receiver, Traffic traffic) {
  flows_[std::minmax(sender, receiver)].traffic.insert(traffic);
  // On its own, it may as well be the reduce-scatter of an FSDP that is written by hand.
  if (traffic == Traffic::backward) return;
  all_traffic_.insert(traffic);
  if (traffic > Traffic::detached) by_activations_.join(sender, receiver);
  if (traffic == Traffic::transfers) {
    ranks_[sender].transfers_activations = ranks_[receiver].is_sent_activations = true;
  }
}

PairFlow Dataflow::between(int first, int second) const {
  const auto found = flows_.find({first, second});
  PairFlow flow = found == flows_.end() ? PairFlow() : found->second;
  flow.share_activations = by_activations_.together(first, second) ||
                           (flow.has(Traffic::backward) && !flow.has(Traffic::weights));
  return flow;
}

ExchangeSet Dataflow::exchanges_between(int sender, int receiver) const {
  const std::map<int, ExchangeSet>& by_sender = ranks_.at(receiver).by_sender;
  return by_sender.contains(sender) ? by_sender.at(sender) : 0;
}

ExchangeSet Dataflow::reductions_of(int rank) const {
  ExchangeSet reductions = 0;
  for (const auto& [number, receipt] : ranks_.at(rank).receipts) {
    for (const auto& [sender, traffic] : receipt.from) {
      // What gathers weights for the forward pass reduces their gradients within the backward one.
      const bool reduces =
          traffic == Traffic::gradients ||
          (traffic == Traffic::backward && !by_activations_.together(sender, rank));
      if (reduces) reductions |= ExchangeSet{1} << number;
    }
  }
  return reductions;
}

bool Dataflow::has_replicas_of_model() const {
  return std::ranges::any_of(flows_, [&](const auto& entry) {
    const auto [first, second] = entry.first;
    return entry.second.has(Traffic::gradients) && !by_activations_.together(first, second);
  });
}

/// Around a ring, as in ring attention, every rank that sends activations is also sent some.
bool Dataflow::is_pipelined() const {
  return has(Traffic::transfers) && std::ranges::any_of(ranks_, [](const Rank& rank) {
           return rank.is_given_gradients || rank.transfers_activations != rank.is_sent_activations;
         });
}

}  // namespace rankcheck::watch
