#include "harness/checks/comparison/rounding.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/checks/reference/tolerance.h"

namespace rankcheck::compare {
namespace {

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

double roundoff_of(const Recordings& first, const Recordings& second) {
  double roundoff = unit_roundoff(Precision::fp32);
  for (const Recordings* run : {&first, &second}) {
    for (const Recording& rank : *run) roundoff = std::max(roundoff, rank.roundoff);
  }
  return roundoff;
}

Rounding::Rounding(std::span<const Difference> noise, double roundoff) : roundoff_(roundoff) {
  std::map<std::string, std::pair<std::vector<double>, std::vector<double>>> samples;
  for (const Difference& each : noise) {
    if (!each.is_aligned) continue;
    auto& [absolute, relative] = samples[each.name];
    absolute.push_back(each.error);
    relative.push_back(each.size > 0 ? each.error / each.size : 0);
  }
  std::vector<double> usual;
  for (const auto& [name, sample] : samples) {
    median_[name] = {median(sample.first), median(sample.second)};
    worst_[name] = {std::ranges::max(sample.first), std::ranges::max(sample.second)};
    if (median_[name].relative > 0) usual.push_back(median_[name].relative);
  }
  usual_noise_ = median(usual);
}

bool Rounding::is_coarse() const { return roundoff_ > unit_roundoff(Precision::fp32); }

/// In fp32, sums in another order round more than a nudge shows. In 16 bits they are taken in fp32.
double Rounding::margin() const { return is_coarse() ? kMargin : kMargin * kMargin; }

double Rounding::bound(const std::map<std::string, Noise>& noise,
                       const Difference& difference) const {
  const auto found = noise.find(difference.name);
  const Noise own = found == noise.end() ? Noise{0, usual_noise_} : found->second;
  return margin() * (std::max(own.absolute, own.relative * difference.size) +
                     (roundoff_ * (difference.size + difference.floor)));
}

double Rounding::allowed(const Difference& difference) const { return bound(median_, difference); }

double Rounding::usual_tolerance() const { return margin() * (usual_noise_ + roundoff_); }

bool Rounding::is_erratic() const {
  constexpr double kMostInFp32 = 0.005;
  constexpr double kMostIn16Bits = 0.2;
  return !within(usual_noise_, is_coarse() ? kMostIn16Bits : kMostInFp32);
}

std::optional<Excess> Rounding::first_excess(std::span<const Difference> all) const {
  std::map<std::string, std::set<int>> steps;
  std::map<std::string, std::set<int>> steps_over;
  for (const Difference& each : all) {
    if (!each.is_aligned) continue;
    steps[each.name].insert(each.step);
    if (!within(each.error, allowed(each))) steps_over[each.name].insert(each.step);
  }
  std::vector<Excess> found;
  for (const Difference& each : all) {
    if (!each.is_aligned || within(each.error, allowed(each))) continue;
    const std::size_t over = steps_over[each.name].size();
    const bool is_certain =
        over >= kFewestStepsForCertainty && 4 * over > 3 * steps[each.name].size();
    if (!is_certain && within(each.error, bound(worst_, each))) continue;
    found.push_back({each, allowed(each), is_certain});
  }
  if (found.empty()) return std::nullopt;
  Excess first = *std::ranges::min_element(found, {}, [](const Excess& each) {
    const Difference& own = each.difference;
    return std::tuple(!each.is_certain, own.step, -own.error / each.allowed, own.rank);
  });
  first.tensors = static_cast<int>(std::ranges::count_if(found, [&](const Excess& each) {
    return each.difference.step == first.difference.step &&
           each.difference.rank == first.difference.rank;
  }));
  return first;
}

std::optional<Excess> Rounding::common_factor(std::span<const Difference> all) const {
  std::map<int, std::vector<double>> factors;  // By step.
  const Difference* largest = nullptr;
  for (const Difference& each : all) {
    if (!each.is_aligned || each.size == 0) continue;
    factors[each.step].push_back(each.factor);
    if (largest == nullptr || (each.step == largest->step && each.size > largest->size)) {
      largest = &each;
    }
  }
  std::vector<double> by_step;
  by_step.reserve(factors.size());
  for (const auto& [step, some] : factors) by_step.push_back(median(some));
  const double factor = median(by_step);
  const auto agrees = [&](double each) { return (each - 1) / (factor - 1) > 0.5; };
  if (by_step.size() < kFewestStepsForCertainty || within(factor - 1, smallest_common_factor()) ||
      !std::ranges::all_of(by_step, agrees)) {
    return std::nullopt;
  }
  Excess excess{*largest, smallest_common_factor() * largest->size, true,
                static_cast<int>(factors.begin()->second.size())};
  excess.difference.factor = factor;
  excess.difference.error = std::abs(factor - 1) * largest->size;
  excess.difference.residual = 0;
  return excess;
}

}  // namespace rankcheck::compare
