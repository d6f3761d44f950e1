// What a rank took too much of, if it was stopped as a runaway. docs/commands.md gives the figures.
#pragma once

#include "harness/trace/case_folder.h"

namespace rankcheck {

/// The `code` of an end that is `stopped`.
enum class Excess : std::uint8_t {
  none,
  trace,
  writing,
  memory,
  last_memory,  ///< The most of all ranks, when together they were exhausting the machine.
};

inline Excess excess_of(const RankEnd& end) {
  return end.ending == Ending::stopped ? static_cast<Excess>(end.code) : Excess::none;
}

inline bool has_run_away(const RankEnd& end) { return excess_of(end) != Excess::none; }

inline RankEnd runaway_end(int rank, Excess excess) {
  return {.rank = rank, .ending = Ending::stopped, .code = static_cast<int>(excess)};
}

}  // namespace rankcheck
