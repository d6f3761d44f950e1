#include "harness/trace/restart.h"

#include <fmt/format.h>

namespace rankcheck::compare {

RANKCHECK_JSON_FIELDS(Item, name, digest, value, is_used, sketch, source)
RANKCHECK_JSON_FIELDS(Update, step, source, is_skipped, weights, buffers, averages, optimizer_state,
                      options, rates, loss_scale, inputs, losses, gradients, generators)
RANKCHECK_JSON_FIELDS(Restart, updates_before, updates, ran_out, sets_seed, forecasts, has_saved,
                      has_optimizer, files)

Restarts read_restarts(const fs::path& run_folder, int ranks) {
  Recordings sketches = read_recordings(run_folder, ranks);
  Restarts restarts(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    try {
      const fs::path file = run_folder / fmt::format("restart-{}.json", rank);
      Json::parse(read_file(file)).get_to(restarts[rank]);
    } catch (const Json::exception& error) {
      throw HarnessError(fmt::format("rank {}'s recording is damaged: {}", rank, error.what()));
    }
    restarts[rank].sketches = std::move(sketches[rank]);
  }
  return restarts;
}

}  // namespace rankcheck::compare
