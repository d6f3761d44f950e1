#include "harness/trace/script_events.h"

#include "harness/checks/liveness/waits.h"

/// As RANKCHECK_JSON_FIELDS, but these are only read.
#define READS(Type, ...)                                                              \
  static void from_json(const Json& nlohmann_json_j, Type& nlohmann_json_t) {         \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(RANKCHECK_JSON_READ_FIELD, __VA_ARGS__)) \
  }

namespace rankcheck::watch {

READS(Place, source, stack, communicating, waiting, may_be_busy, makes_group, message, time,
      wants_launcher)
READS(Parameter, name, group, shape, dtype, device, id, in_model, random, exchanges, first_use,
      state, replicas, partners, data_partners, under_ddp)
READS(Optimizer, optimizer, source, parameters, model_parameters, has_spare_devices, is_sharded,
      follows_load)
READS(Model, parallelism, dtypes)
READS(Gradients, digest, total, norm)
READS(Clip, limit, norm, parameter, scale_was_read, source)
READS(EarlySchedule, position, length, source)
READS(EvalMode, layer, evaluated, source)
READS(Step, optimizer, step, source, skipped, rates, scaler_scale, loss_scale, unscaled,
      fused_scale, passes, all_passes, backward, loss, reduction, discarded, clip, early_schedule,
      eval_mode, batch, joined, arrived, used, gradients, before, after, whole, stale,
      bad_gradients, bad_weights, spoiled, split_data, reloaded, has_no_finite_loss,
      is_given_gradient, loss_exchanges, cut_off, has_gradients, has_gradient_outside_sample,
      gradient_exchanges, model_weights)
READS(FinalWeights, optimizer, digests, whole, reloaded)
READS(Unserved, name, source, optimizer, passes, rounds, steps, fed, scheduled, changed, stray)
READS(Epoch, data, shuffler, order, workers, batches, source)
READS(FileAccess, access, path, round, locked, time, source)

namespace {

/// A scalar and a vector of one element are the same to a transport.
std::vector<TensorData> operands(const Json& entries) {
  std::vector<TensorData> all;
  for (const Json& entry : entries) {
    all.push_back({.dtype = entry.at("dtype"),
                   .shape = entry.at("shape").get<Shape>(),
                   .device = entry.at("device")});
    std::erase(all.back().shape, 1);
  }
  return all;
}

}  // namespace

static void from_json(const Json& event, Call& call) {
  if (event.contains("members")) event.at("members").get_to(call.members);
  const Collective collective{.operation = event.at("operation"),
                              .group = event.at("group"),
                              .group_size = event.at("group_size"),
                              .inputs = operands(event.at("inputs")),
                              .outputs = operands(event.at("outputs")),
                              .options = event.at("options"),
                              .members = call.members};
  call.operation = collective.operation;
  call.signature = signature(collective);
  call.group = collective.group;
  call.group_size = collective.group_size;
  event.at("source").get_to(call.source);
  if (event.contains("labels")) event.at("labels").get_to(call.labels);
  if (event.contains("handling")) event.at("handling").get_to(call.handling);
  if (event.contains("exchange")) event.at("exchange").get_to(call.exchange);
  if (call.exchange && (call.exchange->number < 0 || call.exchange->number >= kMostExchanges)) {
    throw HarnessError("an exchange has an impossible number");
  }
  call.transfer = transfer_of(collective);
  for (const auto* side : {&collective.inputs, &collective.outputs}) {
    for (const TensorData& operand : *side) call.devices.push_back(operand.device);
  }
}

template <class T>
T read_event(const Json& event) {
  return event.get<T>();
}

template Place read_event(const Json&);
template Call read_event(const Json&);
template Optimizer read_event(const Json&);
template Model read_event(const Json&);
template Step read_event(const Json&);
template FinalWeights read_event(const Json&);
template Unserved read_event(const Json&);
template Epoch read_event(const Json&);
template FileAccess read_event(const Json&);

}  // namespace rankcheck::watch
