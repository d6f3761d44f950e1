// Sizes beyond which a request is a mistake, and is refused before any work is done.
#pragma once

#include <cstddef>

namespace rankcheck {

inline constexpr int kMaxRanks = 64;
inline constexpr int kMaxCudaDevices = 16;  ///< A CUDA build of torch takes no more in one process.
inline constexpr int kMaxSamples = 100'000;  ///< In the training set, and in the validation set.
inline constexpr int kMaxSteps = 10'000;
inline constexpr int kMaxBatchSize = 4096;
inline constexpr int kMaxAccumulation = 1024;
inline constexpr int kMaxBlocks = kMaxRanks;
inline constexpr int kMaxExperts = kMaxRanks;
inline constexpr int kMaxLoaderWorkers = 16;
inline constexpr std::size_t kMaxPoints = 10'000;   ///< In one scenario's matrix.
inline constexpr std::size_t kMaxCases = 100'000;   ///< In one run.
inline constexpr std::size_t kMaxRuns = 1'000'000;  ///< The cases, times --repeat.
inline constexpr int kMaxRules = 256;  ///< One scenario's `shows` and `hides` together.
inline constexpr std::size_t kMaxScenarioBytes = 65'536;
inline constexpr std::size_t kMaxResultsBytes = std::size_t{1} << 30;  ///< Of one that is read.
inline constexpr int kMaxDotsInLine = 256;                             ///< Of any TOML file.
/// Of a scenario, a variant or a fault. A case's folder is named after all three.
inline constexpr std::size_t kMaxNameBytes = 64;

}  // namespace rankcheck
