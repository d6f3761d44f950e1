#include "harness/checks/comparison/differences.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "harness/checks/reference/tolerance.h"

namespace rankcheck::compare {
namespace {

/// A gradient that is 0 but for rounding has the rounding of larger ones: this share of their norm.
constexpr double kShareOfAllGradients = 0.01;

void add(Sketch& sum, const Sketch& part) {
  if (sum.size() != part.size()) return sum.clear();
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += part[i];
}

void add(std::optional<Sketch>& sum, const std::optional<Sketch>& part) {
  if (sum && part) add(*sum, *part);
  if (!sum) sum = part;
}

std::optional<Sketch> sketch_of(const Replica& replica, Quantity quantity) {
  if (replica.is_buffer != (quantity == Quantity::buffer)) return std::nullopt;
  if (quantity == Quantity::gradient) return replica.gradient;
  return quantity == Quantity::update ? replica.update : replica.values;
}

Difference measure(const Sketch& expected, const Sketch& observed) {
  Difference difference{.name = {}, .size = norm(expected), .error = distance(observed, expected)};
  if (difference.size > 0 && std::isfinite(difference.error)) {
    difference.factor = dot(observed, expected) / dot(expected, expected);
  }
  difference.residual = distance(observed, expected, difference.factor);
  return difference;
}

}  // namespace

/// The n-th replica of a whole is the sum of the n-th holder's sketch of each region.
Wholes assemble(const Recordings& run) {
  std::map<std::pair<int, std::string>, std::map<std::string, std::vector<Replica>>> holders;
  for (int rank = 0; rank < std::ssize(run); ++rank) {
    for (const PieceRecord& piece : run[rank].tensors) {
      if (piece.count > 0) holders[{piece.step, piece.name}][piece.region].push_back({piece, rank});
    }
  }
  Wholes wholes;
  for (const auto& [key, regions] : holders) {
    std::size_t replicas = 0;
    for (const auto& [region, some] : regions) replicas = std::max(replicas, some.size());
    for (std::size_t number = 0; number < replicas; ++number) {
      std::optional<Replica> sum;
      for (const auto& [region, some] : regions) {
        const Replica& piece = some[number % some.size()];
        if (!sum) {
          sum = piece;
          continue;
        }
        add(sum->values, piece.values);
        add(sum->gradient, piece.gradient);
        add(sum->update, piece.update);
        sum->count += piece.count;
        sum->rank = std::min(sum->rank, piece.rank);
        sum->is_aligned &= piece.is_aligned;
      }
      if (sum && sum->count == sum->whole_count) wholes[key].push_back(*std::move(sum));
    }
  }
  return wholes;
}

std::vector<Difference> differences(const Wholes& expected, const Wholes& observed,
                                    Quantity quantity) {
  std::map<int, double> gradient_norms;  // By step.
  for (const auto& [key, replicas] : expected) {
    double& total = gradient_norms[key.first];
    total = std::hypot(total, norm(replicas.front().gradient.value_or(Sketch())));
  }
  std::vector<Difference> all;
  std::set<std::string> parted;  // One run has updated it and the other not, so its state differs.
  for (const auto& [key, replicas] : observed) {
    if (!expected.contains(key)) continue;
    const std::vector<Replica>& candidates = expected.at(key);
    for (const Replica& own : replicas) {
      const auto same_rank = std::ranges::find(candidates, own.rank, &Replica::rank);
      const Replica& other = same_rank == candidates.end() ? candidates.front() : *same_rank;
      const std::optional<Sketch> first = sketch_of(other, quantity);
      const std::optional<Sketch> second = sketch_of(own, quantity);
      if (quantity == Quantity::update && first.has_value() != second.has_value()) {
        parted.insert(own.name);
      }
      if ((!first && !second) || (first && first->empty()) || parted.contains(own.name)) continue;
      const Sketch zeros((first ? *first : *second).size());
      Difference& each = all.emplace_back(measure(first.value_or(zeros), second.value_or(zeros)));
      each.name = own.name;
      each.step = own.step;
      each.rank = own.rank;
      each.floor = quantity == Quantity::gradient ? kShareOfAllGradients * gradient_norms[own.step]
                                                  : norm(other.values);
      each.is_absent = !second;
      each.is_aligned = own.is_aligned && other.is_aligned;
      each.expected_rate = other.rate;
      each.observed_rate = own.rate;
      each.source = own.source;
    }
  }
  // An input that one rank has missed reaches the others in the reduction.
  std::set<int> unaligned;
  for (const Difference& each : all) {
    if (!each.is_aligned) unaligned.insert(each.step);
  }
  for (Difference& each : all) each.is_aligned = !unaligned.contains(each.step);
  return all;
}

std::vector<std::string> parameters_only_in(const Recordings& run, const Recordings& other) {
  std::set<std::string> held;
  int last_step = 0;
  for (const auto& [key, replicas] : assemble(other)) {
    held.insert(key.second);
    last_step = key.first;
  }
  std::vector<std::string> names;
  for (const Recording& rank : run) {
    for (const PieceRecord& piece : rank.tensors) {
      const bool counts = piece.gradient && piece.step <= last_step;
      if (counts && held.insert(piece.name).second) names.push_back(piece.name);
    }
  }
  return names;
}

}  // namespace rankcheck::compare
