#include "harness/checks/consistency/causes.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace rankcheck::watch {
namespace {

/// The ways in which ranks part. At one step, each may cause those after it.
constexpr auto kDivergences = std::to_array<std::pair<Check, std::string_view>>({
    {Check::replicas, "loss-scale"},
    {Check::update, "partial-skip"},
    {Check::replicas, "learning-rate"},
    {Check::replicas, "copied-shards"},
    {Check::replicas, "optimizer-state"},
    {Check::replicas, "weights"},
    {Check::gradient, "unsynchronized"},
});

auto find_divergence(const Finding& finding) {
  return std::ranges::find(kDivergences, std::pair(finding.check, std::string_view(finding.kind)));
}

bool is_divergence(const Finding& finding) {
  return find_divergence(finding) != kDivergences.end();
}

/// Whether `effect` may go away with `cause`.
bool explains(const Finding& cause, const Finding& effect) {
  const int lag = effect.step.value_or(0) - cause.step.value_or(0);
  const bool is_crash = effect.kind == "crash";
  if (effect.kind == "nothing-learned") {
    return cause.kind == "non-finite" || cause.kind == "never-updated" ||
           cause.check == Check::completion || cause.check == Check::collectives;
  }
  if (cause.kind == "nothing-learned") return is_divergence(effect);
  if (cause.kind == "non-finite") {
    // A NaN starts in one rank's loss, and the reduction takes it into all the gradients.
    if (effect.kind == "non-finite")
      return std::pair(cause.step, cause.check) < std::pair(effect.step, effect.check);
    const bool is_ending = effect.check == Check::completion || effect.check == Check::collectives;
    return is_ending ? lag == 0 || lag == 1 : lag > 0 && is_divergence(effect);
  }
  if (effect.kind == "non-finite") {
    return lag >= 0 && (cause.check == Check::gradient || is_divergence(cause));
  }
  if (cause.check == Check::collectives) return is_divergence(effect) && lag >= -1;
  // DDP says only at the next forward pass that a reduction was never finished.
  if (cause.kind == "crash") return effect.kind == "unsynchronized" && lag >= -1;
  if (cause.kind == "read-too-early") return is_crash && effect.source == cause.source;
  if (cause.kind == "several-writers")
    return is_crash && lag == 0 && effect.message.starts_with("File");
  if (!is_divergence(cause)) return false;
  if (is_divergence(effect)) {
    return lag > 0 || (lag == 0 && find_divergence(cause) < find_divergence(effect));
  }
  return effect.check == Check::update &&
         (effect.kind == "never-updated" || effect.kind == "learning-rate");
}

}  // namespace

void set_consequences_aside(Judgement& judgement) {
  // Findings are moved one by one, so that one stays if two explain each other.
  std::vector<Finding>& findings = judgement.findings;
  for (auto effect = findings.end(); effect != findings.begin();) {
    --effect;
    const auto is_cause = [&](const Finding& each) {
      return &each != &*effect && explains(each, *effect);
    };
    if (std::ranges::none_of(findings, is_cause)) continue;
    judgement.consequences.push_back(std::move(*effect));
    effect = findings.erase(effect);
  }
  std::ranges::stable_sort(judgement.consequences, {}, &Finding::step);
}

}  // namespace rankcheck::watch
