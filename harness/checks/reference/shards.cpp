#include "harness/checks/reference/shards.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>
#include <stdexcept>

#include "harness/support/text.h"

namespace rankcheck {
namespace {

/// Some rank has not taken the step.
struct NotTaken : std::exception {};

struct Defect : std::runtime_error {
  Defect(const std::string& tensor, const std::string& problem)
      : runtime_error(fmt::format("the shards of {} {}", tensor, problem)) {}
};

/// Picks one of a parameter's tensors, or null.
using Slot = std::function<const TensorData*(const ParameterStep&)>;

class TensorAssembler {
 public:
  TensorAssembler(std::string name, const TensorData& own)
      : name_(std::move(name)),
        whole_{.dtype = own.dtype, .shape = own.shard->whole, .device = own.device} {
    constexpr std::int64_t kMostElements = std::int64_t{1}
                                           << 24;  // The models have a few thousand.
    const std::int64_t count = whole_.element_count();
    if (count < 0 || count > kMostElements) throw Defect(name_, "claim a whole that is too large");
    is_set_.resize(count);
  }

  void add(const TensorData& piece) {
    const std::int64_t count = piece.element_count();
    if (count == 0) return;
    if (!fits(piece)) throw Defect(name_, "do not fit into one " + whole_.description());
    const std::size_t width = piece.bytes().size() / count;
    bytes_.resize(is_set_.size() * width);
    whole_.pieces.push_back(piece.storage);
    for (std::int64_t element = 0; element < count; ++element) {
      const std::int64_t place = place_of(element, piece);
      if (is_set_[place]) throw Defect(name_, "overlap");
      is_set_[place] = true;
      bytes_.replace(place * width, width, piece.bytes().substr(element * width, width));
    }
  }

  /// What is missing stays zero, if `may_have_gaps`.
  TensorData finish(bool may_have_gaps) && {
    if (const auto gaps = std::ranges::count(is_set_, false); gaps > 0 && !may_have_gaps) {
      throw Defect(
          name_, fmt::format("leave out {} of its {}", gaps, count_of(is_set_.size(), "element")));
    }
    if (bytes_.empty()) bytes_.resize(is_set_.size() * sizeof(float));
    whole_.storage = std::make_shared<const std::string>(std::move(bytes_));
    return std::move(whole_);
  }

 private:
  [[nodiscard]] bool fits(const TensorData& piece) const {
    const Shape& whole = whole_.shape;
    if (!piece.shard || piece.dtype != whole_.dtype || piece.shard->whole != whole ||
        piece.shape.size() != whole.size() || piece.shard->offsets.size() != whole.size()) {
      return false;
    }
    for (std::size_t axis = 0; axis < whole.size(); ++axis) {
      const std::int64_t offset = piece.shard->offsets[axis];
      if (offset < 0 || piece.shape[axis] < 0 || piece.shape[axis] > whole[axis] - offset)
        return false;
    }
    return true;
  }

  /// From a row-major index in `piece` to one in the whole.
  [[nodiscard]] std::int64_t place_of(std::int64_t element, const TensorData& piece) const {
    std::int64_t place = 0;
    std::int64_t stride = 1;
    for (std::size_t axis = piece.shape.size(); axis-- > 0;) {
      place += (piece.shard->offsets[axis] + (element % piece.shape[axis])) * stride;
      element /= piece.shape[axis];
      stride *= whole_.shape[axis];
    }
    return place;
  }

  std::string name_;
  TensorData whole_;
  std::string bytes_;
  std::vector<bool> is_set_;
};

bool is_empty_shard(const ParameterStep& parameter) {
  return parameter.before.shard && parameter.before.element_count() == 0;
}

/// One step of all ranks, as they recorded it.
class StepAssembler {
 public:
  StepAssembler(const std::vector<Trace>& traces, std::size_t index)
      : traces_(traces), index_(index) {}

  [[nodiscard]] Step whole_step(int rank, int group_size) const {
    Step step = step_of(rank);
    const int first = rank / group_size * group_size;
    for (int peer = first; peer < first + group_size; ++peer) {
      for (const ParameterStep& theirs : step_of(peer).parameters) {
        if (step.find(theirs.name) != nullptr) continue;
        step.parameters.emplace_back(copy_for(theirs, rank)).is_borrowed = true;
      }
    }
    for (ParameterStep& parameter : step.parameters) {
      if (is_empty_shard(parameter)) fill_from_holder(parameter, rank);
      make_whole(parameter);
    }
    return step;
  }

 private:
  [[nodiscard]] const Step& step_of(int rank) const {
    if (index_ >= traces_[rank].steps.size()) throw NotTaken();
    return traces_[rank].steps[index_];
  }

  /// Its placement is judged on the rank that has it.
  [[nodiscard]] ParameterStep copy_for(ParameterStep parameter, int rank) const {
    const std::string& device = traces_[rank].devices.at(0);
    parameter.before.device = parameter.after.device = device;
    if (parameter.gradient) parameter.gradient->device = device;
    for (auto& [key, tensor] : parameter.state_after) tensor.device = device;
    return parameter;
  }

  /// An optimizer may pass over a shard with no elements, which then has no gradient and no state
  /// to say that the whole has them.
  void fill_from_holder(ParameterStep& parameter, int rank) const {
    for (const int holder : parameter.before.shard->holders) {
      const ParameterStep* theirs = holders_part(holder, parameter.name);
      if (theirs == nullptr || is_empty_shard(*theirs)) continue;
      parameter = copy_for(*theirs, rank);
      return;
    }
  }

  [[nodiscard]] const ParameterStep* holders_part(int holder, const std::string& name) const {
    if (holder < 0 || holder >= std::ssize(traces_))
      throw Defect(name, "name a rank that does not exist");
    return step_of(holder).find(name);
  }

  void make_whole(ParameterStep& parameter) const {
    const std::string& name = parameter.name;
    replace(parameter.before, name, name, [](const ParameterStep& p) { return &p.before; });
    replace(parameter.after, name, name, [](const ParameterStep& p) { return &p.after; });
    if (parameter.gradient) {
      replace(*parameter.gradient, name, name + ".grad",
              [](const ParameterStep& p) { return p.gradient ? &*p.gradient : nullptr; });
    }
    for (const auto side : {&ParameterStep::state_before, &ParameterStep::state_after}) {
      for (auto& entry : parameter.*side) {
        replace(entry.second, name, name + "." + entry.first, [&](const ParameterStep& p) {
          const auto found = (p.*side).find(entry.first);
          return found == (p.*side).end() ? nullptr : &found->second;
        });
      }
    }
  }

  void replace(TensorData& own, const std::string& parameter, const std::string& name,
               const Slot& slot) const {
    if (!own.shard) return;
    TensorAssembler assembler(name, own);
    // A rank that skipped a step alone has no state yet, which means zeros.
    bool may_have_gaps = false;
    for (const int holder : own.shard->holders) {
      const ParameterStep* theirs = holders_part(holder, parameter);
      if (theirs == nullptr || is_empty_shard(*theirs)) continue;
      const TensorData* piece = slot(*theirs);
      if (piece != nullptr) assembler.add(*piece);
      may_have_gaps = may_have_gaps || piece == nullptr;
    }
    own = std::move(assembler).finish(may_have_gaps);
  }

  const std::vector<Trace>& traces_;
  std::size_t index_;
};

bool has_shards(const Trace& trace) {
  return std::ranges::any_of(trace.steps, [](const Step& step) {
    return std::ranges::any_of(step.parameters,
                               [](const ParameterStep& p) { return p.before.shard.has_value(); });
  });
}

/// Whether every rank optimizes the same parameters, each of them whole.
bool is_replicated(const std::vector<Trace>& traces) {
  const auto names = [](const Trace& trace) {
    std::set<std::string> all;
    for (const ParameterStep& parameter : trace.steps.front().parameters)
      all.insert(parameter.name);
    return all;
  };
  return std::ranges::all_of(traces, [&](const Trace& trace) {
    return !trace.steps.empty() && !has_shards(trace) && names(trace) == names(traces.front());
  });
}

}  // namespace

std::optional<Finding> assemble_shards(std::vector<Trace>& traces, int group_size) {
  if (group_size == 1 && std::ranges::none_of(traces, has_shards)) return std::nullopt;
  if (is_replicated(traces)) {
    return Finding{.kind = "not-sharded",
                   .rank = 0,
                   .step = 0,
                   .message = "optimizes the whole model, which the job splits over its ranks",
                   .likely = "the trainer fell back to plain data parallelism"};
  }
  std::optional<Finding> first_defect;
  std::vector<std::vector<Step>> wholes(traces.size());
  for (int rank = 0; rank < std::ssize(traces); ++rank) {
    std::vector<Step>& steps = wholes[rank];
    try {
      while (steps.size() < traces[rank].steps.size()) {
        steps.push_back(StepAssembler(traces, steps.size()).whole_step(rank, group_size));
      }
    } catch (const NotTaken&) {
      continue;
    } catch (const Defect& defect) {
      if (first_defect) continue;
      first_defect = Finding{.kind = "shards",
                             .rank = rank,
                             .step = static_cast<int>(steps.size()),
                             .message = defect.what(),
                             .likely = "the ranks' offsets assume a size that divides evenly"};
    }
  }
  for (std::size_t rank = 0; rank < traces.size(); ++rank)
    traces[rank].steps = std::move(wholes[rank]);
  return first_defect;
}

}  // namespace rankcheck
