#include "harness/trace/recording.h"

#include <fmt/format.h>

namespace rankcheck::compare {

RANKCHECK_JSON_FIELDS(PieceRecord, name, region, count, whole_count, step, is_buffer, is_aligned,
                      values, gradient, update, rate, source)
RANKCHECK_JSON_FIELDS(Metric, source, step, values, is_aligned)
RANKCHECK_JSON_FIELDS(EpochSamples, identity, samples, batch_size, source)
RANKCHECK_JSON_FIELDS(ModuleCall, name, step, inputs, outputs)
RANKCHECK_JSON_FIELDS(Split, data_rank, data_size, has_same_batch, splits_batch, takes_turns,
                      splits_sequence)
RANKCHECK_JSON_FIELDS(Recording, tensors, clipped_norms, communicates_in_step, gathers_activations,
                      reduces_counts, loss_is_sum, loses_pace, has_taken_coins, optimizer_settings,
                      losses, roundoff, changes, unplaced, guesses, misses, noise, dropout_states,
                      metrics, epochs, calls, evaluations, batches, split)

Recordings read_recordings(const fs::path& run_folder, int ranks) {
  Recordings recordings(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const fs::path file = run_folder / fmt::format("recording-{}.json", rank);
    if (!fs::exists(file)) throw HarnessError(fmt::format("rank {} recorded nothing", rank));
    try {
      Json::parse(read_file(file)).get_to(recordings[rank]);
    } catch (const Json::exception& error) {
      throw HarnessError(fmt::format("rank {}'s recording is damaged: {}", rank, error.what()));
    }
  }
  return recordings;
}

}  // namespace rankcheck::compare
