#include "harness/catalog/job_table.h"

#include <fmt/format.h>

#include <limits>

#include "harness/job/job_rules.h"
#include "harness/job/limits.h"
#include "harness/job/parallel_rules.h"

namespace rankcheck {
namespace {

// Each of these makes the reader of one key, which stores its value in `target`.

auto flag(bool& target) {
  return [&target](const TomlValue& value) { target = value.boolean(); };
}

template <NamedEnum Enum>
auto choice(Enum& target) {
  return [&target](const TomlValue& value) { target = value.choice<Enum>(); };
}

auto integer(auto& target, int lowest, int highest) {
  return [=, &target](const TomlValue& value) { target = value.integer(lowest, highest); };
}

auto number(auto& target, std::string_view rule, bool (*obeys)(double)) {
  return [=, &target](const TomlValue& value) {
    if (!obeys(value.number())) value.expected(rule);
    target = value.number();
  };
}

/// Trainers compute in fp32, where a larger number is infinite and a smaller one is zero.
bool is_positive_float(double x) {
  return x >= std::numeric_limits<float>::min() && x <= std::numeric_limits<float>::max();
}

auto positive(auto& target) {
  return number(target, "a number above 0 that fp32 can hold", is_positive_float);
}

auto non_negative(double& target) {
  return number(target, "0, or a number above it that fp32 can hold",
                [](double x) { return x == 0 || is_positive_float(x); });
}

auto fraction(double& target) {
  return number(target, "a number from 0 to below 1", [](double x) { return x >= 0 && x < 1; });
}

void read_spec(const TomlValue& table, ModelSpec& spec) {
  table.read({
      {"architecture", choice(spec.architecture)},
      {"rare_branch", flag(spec.rare_branch)},
      {"step_output", choice(spec.step_output)},
      {"batch_norm", flag(spec.batch_norm)},
      {"freeze_step", integer(spec.freeze_step, 0, kMaxSteps)},
      {"unused_parameter", flag(spec.unused_parameter)},
      {"dropout", flag(spec.dropout)},
      {"blocks", integer(spec.blocks, 1, kMaxBlocks)},
      {"experts", integer(spec.experts, 0, kMaxExperts)},
      {"label_smoothing", fraction(spec.label_smoothing)},
  });
}

void read_spec(const TomlValue& table, DataSpec& spec) {
  table.read({
      {"samples_per_rank", integer(spec.samples_per_rank, 0, kMaxSamples)},
      {"extra_samples", integer(spec.extra_samples, 0, kMaxSamples)},
      {"batch_size", integer(spec.batch_size, 1, kMaxBatchSize)},
      {"shuffle", flag(spec.shuffle)},
      {"compare_seeds", flag(spec.compare_seeds)},
      {"seed_globally", flag(spec.seed_globally)},
      {"custom_sampler", flag(spec.custom_sampler)},
      {"loader_workers", integer(spec.loader_workers, 0, kMaxLoaderWorkers)},
      {"streamed", flag(spec.streamed)},
      {"augment", flag(spec.augment)},
  });
}

void read_spec(const TomlValue& table, ShardingSpec& spec) {
  table.read({{"max_group_size", integer(spec.max_group_size, 0, kMaxRanks)}});
}

auto ranks_or_all(int& target) {
  return [&target](const TomlValue& value) {
    if (value.is_text() && value.text() != "all") value.expected(R"(a number of ranks, or "all")");
    target = value.is_text() ? kAllRanks : value.integer(1, kMaxRanks);
  };
}

void read_spec(const TomlValue& table, ParallelSpec& spec) {
  table.read({
      {"tensor", integer(spec.tensor, 1, kMaxRanks)},
      {"sequence", flag(spec.sequence)},
      {"pipeline", ranks_or_all(spec.pipeline)},
      {"context", integer(spec.context, 1, kMaxRanks)},
      {"expert", ranks_or_all(spec.expert)},
      {"recompute", flag(spec.recompute)},
  });
}

void read_spec(const TomlValue& table, OptimizerSpec& spec) {
  table.read({
      {"algorithm", choice(spec.algorithm)},
      {"learning_rate", positive(spec.learning_rate)},
      {"weight_decay", non_negative(spec.weight_decay)},
      {"momentum", fraction(spec.momentum)},
      {"beta1", fraction(spec.beta1)},
      {"beta2", fraction(spec.beta2)},
      {"epsilon", positive(spec.epsilon)},
  });
}

void read_spec(const TomlValue& table, ScheduleSpec& spec) {
  table.read({
      {"decay", choice(spec.decay)},
      {"warmup_steps", integer(spec.warmup_steps, 0, kMaxSteps)},
  });
}

void read_spec(const TomlValue& table, LossScaleSpec& spec) {
  table.read({
      {"initial", positive(spec.initial)},
      {"growth_interval", integer(spec.growth_interval, 1, std::numeric_limits<int>::max())},
  });
}

void read_spec(const TomlValue& table, ValidationSpec& spec) {
  table.read({
      {"samples_per_rank", integer(spec.samples_per_rank, 0, kMaxSamples)},
      {"extra_samples", integer(spec.extra_samples, 0, kMaxSamples)},
      {"auc", flag(spec.auc)},
      {"drop_last", flag(spec.drop_last)},
      {"unordered_keys", flag(spec.unordered_keys)},
      {"mid_step", flag(spec.mid_step)},
      {"interim", flag(spec.interim)},
  });
}

void read_spec(const TomlValue& table, CheckpointSpec& spec) {
  table.read({
      {"every_steps", integer(spec.every_steps, 0, kMaxSteps)},
      {"name", [&](const TomlValue& value) { spec.name = value.line(); }},
      {"resume_step", integer(spec.resume_step, 1, kMaxSteps)},
      {"resume_ranks", choice(spec.resume_ranks)},
      {"background", flag(spec.background)},
      {"resume_parallel",
       [&](const TomlValue& value) { read_spec(value, spec.resume_parallel.emplace()); }},
  });
}

/// A variant's disruption takes the place of the job's, since its keys depend on its kind.
void read_spec(const TomlValue& table, Disruption& spec) {
  spec = {};
  table.read({
      {"kind", choice(spec.kind), TomlValue::Presence::required},
      {"rank", integer(spec.rank, 0, kMaxRanks - 1)},
      {"step", integer(spec.step, 0, kMaxSteps)},
      {"collective", integer(spec.collective, 0, std::numeric_limits<int>::max())},
      {"seconds", number(spec.seconds, "a number above 0 and up to 3600",
                         [](double x) { return x > 0 && x <= 3600; })},
  });
  using enum DisruptionKind;
  const auto refuse_unless = [&](bool applies, const char* key) {
    const TomlValue* value = table.find(key);
    if (value != nullptr && !applies)
      value->refuse(fmt::format("means nothing to {}", name_of(spec.kind)));
  };
  refuse_unless(!spec.strikes_a_save() && spec.kind != infinity, "collective");
  refuse_unless(spec.kind == stop || spec.kind == slow_rank || spec.kind == slow_disk, "seconds");
}

/// The table's presence, even with no keys, turns this part of the job on.
template <class Spec>
void read_spec(const TomlValue& table, std::optional<Spec>& spec) {
  read_spec(table, spec ? *spec : spec.emplace());
}

}  // namespace

void JobTable::read(const TomlValue& table) {
  const auto section = [this](auto& spec) {
    return [this, &spec](const TomlValue& keys) {
      read_spec(keys, spec);
      for (const TomlValue& key : keys.entries()) {
        places_[keys.name() + "." + key.name()] = key.place();
      }
    };
  };
  table.read({
      {"epochs", integer(job_.epochs, 1, kMaxSteps)},
      {"accumulation", integer(job_.accumulation, 1, kMaxAccumulation)},
      {"clip_norm", positive(job_.clip_norm)},
      {"skip_non_finite", flag(job_.skip_non_finite)},
      {"model", section(job_.model)},
      {"data", section(job_.data)},
      {"optimizer", section(job_.optimizer)},
      {"schedule", section(job_.schedule)},
      {"loss_scale", section(job_.loss_scale)},
      {"sharding", section(job_.sharding)},
      {"parallel", section(job_.parallel)},
      {"validation", section(job_.validation)},
      {"checkpoint", section(job_.checkpoint)},
      {"disruption", section(disruption_)},
  });
  places_[""] = table.place();
  for (const TomlValue& key : table.entries()) places_[key.name()] = key.place();
}

Job JobTable::at(const Point& point, std::uint64_t seed) const {
  Job job = job_;
  job.backend = point.backend;
  job.strategy = point.strategy;
  job.precision = point.precision;
  job.ranks = point.ranks;
  job.seed = seed;
  spread_over_all_ranks(job);

  const std::optional<JobConflict> conflict = find_conflict(job, disruption_);
  if (!conflict) return job;
  // A key that kept its default is blamed on the nearest table around it.
  std::string key = conflict->key;
  if (!places_.contains(key)) key = key.substr(0, key.find('.'));
  if (!places_.contains(key)) key.clear();
  places_.at(key).refuse(point.variant.empty()
                             ? conflict->message
                             : fmt::format("{} (in variant {})", conflict->message, point.variant));
}

}  // namespace rankcheck
