#include "harness/trace/script_events.h"

#include <fmt/format.h>

namespace rankcheck::watch {

RANKCHECK_JSON_FIELDS(Start, format, pid, copy, rank)
RANKCHECK_JSON_FIELDS(RankClaim, rank, size, connecting)
RANKCHECK_JSON_FIELDS(Unwatchable, why, source)
RANKCHECK_JSON_FIELDS(Alone, has_written)
RANKCHECK_JSON_FIELDS(DataParallel, devices)
RANKCHECK_JSON_FIELDS(Refusal, unsent)
RANKCHECK_JSON_FIELDS(Parameter, name, group, shape, dtype, device, id, in_model, random, exchanges,
                      first_use, state, replicas, partners, data_partners, under_ddp)
RANKCHECK_JSON_FIELDS(Optimizer, optimizer, source, parameters, model_parameters, has_spare_devices,
                      is_sharded, follows_load)
RANKCHECK_JSON_FIELDS(Model, parallelism, dtypes)
RANKCHECK_JSON_FIELDS(Gradients, digest, total, norm)
RANKCHECK_JSON_FIELDS(Clip, limit, norm, parameter, scale_was_read, source)
RANKCHECK_JSON_FIELDS(EarlySchedule, position, length, source)
RANKCHECK_JSON_FIELDS(EvalMode, layer, evaluated, source)
RANKCHECK_JSON_FIELDS(Step, optimizer, step, source, skipped, rates, scaler_scale, loss_scale,
                      unscaled, fused_scale, passes, all_passes, backward, loss, reduction,
                      discarded, clip, early_schedule, eval_mode, batch, joined, arrived, used,
                      gradients, before, after, whole, stale, bad_gradients, bad_weights, spoiled,
                      split_data, reloaded, has_no_finite_loss, is_given_gradient, loss_exchanges,
                      cut_off, has_gradients, has_gradient_outside_sample, gradient_exchanges,
                      model_weights)
RANKCHECK_JSON_FIELDS(FinalWeights, optimizer, digests, whole, reloaded)
RANKCHECK_JSON_FIELDS(Unserved, name, source, optimizer, passes, rounds, steps, fed, scheduled,
                      changed, stray)
RANKCHECK_JSON_FIELDS(UnservedReport, passes, parameters)
RANKCHECK_JSON_FIELDS(Samples, rows, source)
RANKCHECK_JSON_FIELDS(Epoch, data, shuffler, order, workers, batches, source, steps_ago)

Event read_event(const Json& event) {
  const auto name = event.at("event").get<std::string>();
  if (const std::optional<Milestone> milestone = from_name<Milestone>(name)) return *milestone;
  if (name == "collective") return event.get<Collective>();
  if (name == "step") return event.get<Step>();
  if (name == "start") return event.get<Start>();
  if (name == "rank") return event.get<RankClaim>();
  if (name == "unwatchable") return event.get<Unwatchable>();
  if (name == "alone") return event.get<Alone>();
  if (name == "data-parallel") return event.get<DataParallel>();
  if (name == "refused") return event.get<Refusal>();
  if (name == "stall") return Stall{event.get<Location>()};
  if (name == "error") return Error{event.get<Location>()};
  if (name == "exit") return Exit{event.get<Location>()};
  if (name == "model") return event.get<Model>();
  if (name == "optimizer") return event.get<Optimizer>();
  if (name == "weights") return event.get<FinalWeights>();
  if (name == "unserved") return event.get<UnservedReport>();
  if (name == "samples") return event.get<Samples>();
  if (name == "epoch") return event.get<Epoch>();
  if (name == "file") return event.get<FileAccess>();
  throw HarnessError(fmt::format("unexpected event \"{}\"", name));
}

}  // namespace rankcheck::watch
