// What a run was asked for by name and never ran. Such a run has no full verdict.
#pragma once

#include <string>
#include <vector>

#include "harness/catalog/scenario.h"
#include "harness/commands/options.h"
#include "harness/results/results.h"

namespace rankcheck {

/// Each of `arguments` as the scenarios that it stands for, of those that they have `selected`.
std::vector<NamedScenarios> name_scenarios(const std::vector<std::string>& arguments,
                                           const std::vector<Scenario>& selected);

/// Each scenario, family, variant, strategy, backend, rank count and precision of `options` that
/// every case of `planned` skips or lacks; or that no case runs at all. A deselected case counts
/// for the former, since another shard runs it.
std::vector<std::string> find_shortfalls(const std::vector<CaseResult>& planned,
                                         const SharedOptions& options);

}  // namespace rankcheck
