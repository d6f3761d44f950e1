// How much work each level does, and which ranks copy to each other when.
#pragma once

#include <string>
#include <vector>

#include "harness/trace/stage_messages.h"

namespace rankcheck::validate {

/// Every pair of ranks once, in `ranks - 1` rounds, or one more if the ranks are odd.
std::vector<Round> rounds_of_pairs(int ranks);

/// How long a level lasts, if it is not a soak. Where the ranks compute on CPUs there is nothing to
/// heat up, so the quick level does its work once and ends.
double level_seconds(Level level, bool real_gpus);

/// `total_s` is the whole validation's time, of which `left_s` are left.
StageSpec make_spec(Stage stage, const Hardware& hardware, double total_s, double left_s);

/// For links that seemed slow: one pair at a time, since pairs may share a bus or a network card.
StageSpec retime_alone(StageSpec links, const std::vector<Pair>& pairs);

/// The scenarios of the training stage. None means the whole catalog.
std::vector<std::string> training_scenarios(Level level);

}  // namespace rankcheck::validate
