#include "harness/commands/validate/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "harness/commands/validate/blame.h"
#include "harness/results/text.h"
#include "harness/support/text.h"

namespace rankcheck::validate {
namespace {

using Table = std::vector<TableRow>;

std::string size_text(double bytes) {
  for (const char* unit : {"B", "KiB", "MiB"}) {
    if (bytes < 1000) return fmt::format("{:.3g} {}", bytes, unit);
    bytes /= 1024;
  }
  return fmt::format("{:.3g} GiB", bytes);
}

std::string figure(double value) {
  return value >= 100 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

std::string time_text(double seconds) {
  return seconds < 1e-3 ? figure(seconds * 1e6) + " us" : figure(seconds * 1e3) + " ms";
}

/// The lowest, the median and the highest.
void add_spread(TableRow& row, const std::vector<double>& values) {
  if (values.empty()) return;
  row.insert(row.end(), {figure(std::ranges::min(values)), figure(median(values)),
                         figure(std::ranges::max(values))});
}

Table inventory_table(const Hardware& hardware) {
  Table rows;
  for (const Host& host : hardware.hosts) {
    std::map<std::string, int> models;
    for (const int rank : host.ranks) {
      const Device& device = hardware.devices[rank];
      if (device.model.empty()) continue;
      ++models[device.model + (device.memory_bytes ? ", " + size_text(*device.memory_bytes) : "")];
    }
    std::vector<std::string> parts;
    parts.reserve(models.size());
    for (const auto& [model, count] : models) parts.push_back(fmt::format("{} x {}", count, model));
    for (const char* fact : {"driver", "cuda", "nccl", "torch", "peer_access"}) {
      if (host.facts.contains(fact))
        parts.push_back(fmt::format("{} {}", fact, host.facts.at(fact)));
    }
    rows.push_back({host.name, name_ranks(host.ranks), fmt::to_string(fmt::join(parts, "; "))});
  }
  return rows;
}

Table collectives_table(const Hardware& hardware) {
  Table rows = {{"", "checks", "wrong", "latency", "size", "time", "algbw", "busbw (GB/s)"}};
  for (const Operation operation : all_values<Operation>()) {
    Tally total;
    std::vector<const CollectiveFigures*> timed;
    for (const CollectiveFigures& figures : hardware.collectives) {
      if (figures.operation != operation) continue;
      add(total, figures.tally);
      if (figures.timing) timed.push_back(&figures);
    }
    if (timed.empty()) continue;
    const CollectiveFigures& largest = *timed.back();
    rows.push_back({std::string(name_of(operation)), fmt::to_string(total.checks),
                    fmt::to_string(total.wrong), time_text(timed.front()->timing->median_s),
                    size_text(largest.bytes), time_text(largest.timing->median_s),
                    figure(*largest.algbw), figure(*largest.busbw)});
  }
  return rows;
}

Table links_table(const Hardware& hardware) {
  Table rows = {{"", "links", "copies", "wrong", "size", "slowest", "median", "fastest (GB/s)"}};
  for (const bool crosses : {false, true}) {
    Tally total;
    std::vector<double> bandwidths;
    for (const LinkFigures& link : hardware.links) {
      if (hardware.crosses_hosts(link) != crosses) continue;
      add(total, link.tally);
      bandwidths.push_back(link.bandwidth);
    }
    if (bandwidths.empty()) continue;
    rows.push_back({crosses ? "between hosts" : "within a host", fmt::to_string(bandwidths.size()),
                    fmt::to_string(total.checks), fmt::to_string(total.wrong),
                    size_text(hardware.links.front().bytes)});
    add_spread(rows.back(), bandwidths);
  }
  return rows;
}

Table arithmetic_table(const Hardware& hardware) {
  Table rows = {{"", "runs", "distinct results", "slowest", "median", "fastest (GFLOP/s)"}};
  std::set<std::string> told;
  for (const ArithmeticFigures& first : hardware.arithmetic) {
    if (!told.insert(first.workload).second) continue;
    std::int64_t runs = 0;
    std::set<std::string> digests;
    std::vector<double> speeds;
    for (const ArithmeticFigures& each : hardware.arithmetic) {
      if (each.workload != first.workload) continue;
      runs += each.runs;
      for (const Answer& answer : each.answers) digests.insert(answer.digest);
      if (each.gflops) speeds.push_back(*each.gflops);
    }
    rows.push_back({first.workload, fmt::to_string(runs), fmt::to_string(digests.size())});
    add_spread(rows.back(), speeds);
  }
  return rows;
}

}  // namespace

std::string describe_stage(Stage stage, const Hardware& hardware) {
  Table rows;
  if (stage == Stage::inventory) rows = inventory_table(hardware);
  if (stage == Stage::collectives) rows = collectives_table(hardware);
  if (stage == Stage::links) rows = links_table(hardware);
  if (stage == Stage::arithmetic) rows = arithmetic_table(hardware);
  const bool is_only_heading = stage != Stage::inventory && rows.size() == 1;
  return is_only_heading ? "" : format_table(rows, "    ");
}

std::string describe_subject(const Hardware& hardware) {
  const char* noun = "CPU rank";
  if (hardware.backend == Backend::virtual_gpus) noun = "virtual GPU";
  if (hardware.has_real_gpus()) noun = hardware.shared_gpus ? "GPU rank" : "GPU";
  return fmt::format("{} on {}", count_of(hardware.devices.size(), noun),
                     count_of(hardware.hosts.size(), "host"));
}

std::string describe_outcome(const Hardware& hardware,
                             const std::map<Stage, std::string>& skipped) {
  Table rows;
  for (const Suspect& suspect : hardware.suspects) {
    rows.push_back({fmt::format("{}:", name_of(suspect.part)),
                    fmt::format("{}: {}", suspect.name, fmt::join(suspect.kinds, ", "))});
  }
  std::map<std::string, std::vector<std::string_view>> by_reason;
  for (const auto& [stage, reason] : skipped) by_reason[reason].push_back(name_of(stage));
  for (const auto& [reason, stages] : by_reason) {
    rows.push_back({"not run:", fmt::format("{} ({})", fmt::join(stages, ", "), reason)});
  }
  for (const std::string& note : hardware.notes) rows.push_back({"note:", note});
  return format_table(rows, "  ");
}

}  // namespace rankcheck::validate
