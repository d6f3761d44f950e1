// What the command and a rank server say to each other.
//
//   server:  a Greeting, once
//   command: {"start": LaunchSpec}      server: {"store_port": N, "pids": [[RANK, PID], ...]}
//                                        server: {"end": RankEnd}, for each rank that ends
//   command: {"release": true}           nothing is left of a rank that has ended, or yet does
//   command: {"stop": true}              server: {"stopped": true}, when no rank is left
//
// A server holds one launch at a time, and exits when the channel closes.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/version.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/job/disruption.h"
#include "harness/job/job_json.h"
#include "harness/launch/sockets.h"

namespace rankcheck {

/// Tells a server which backend it serves. Its absence means that a person started it.
inline constexpr const char* kBackendVariable = "RANKCHECK_BACKEND";

/// What a rank server says of its trainer, and of its backend on this machine.
struct Greeting {
  std::string version = kVersion;  ///< The messages may differ between any two.
  std::string trainer;
  std::vector<Strategy> strategies;
  std::vector<Precision> precisions;
  std::vector<Feature> features;
  /// Of a Python trainer, each argument of its `Supports`, whatever the backend.
  std::map<std::string, std::vector<std::string>> supports;
  std::vector<std::string> faults;    ///< The faults that this executable can put in.
  std::optional<std::string> absent;  ///< Why the backend cannot run here.
  std::optional<int> gpus;            ///< Real GPUs on this machine; unset if it needs none.
  /// Filled in under a launcher: how many of its ranks, from 0 on, can have a GPU each.
  std::optional<int> ranks_with_gpus;
  bool present_somewhere = false;  ///< Likewise: some machine has the backend, if not all do.
  std::map<std::string, std::string> facts;  ///< Versions and settings, for results.json.
};

struct Place {
  int rank = 0;
  int local_rank = 0;
  int local_processes = 1;
};

/// One server's part of a launch. Paths are relative to `case_folder`.
struct LaunchSpec {
  Job job;
  std::optional<std::string> fault;
  std::optional<Disruption> disruption;  ///< Its step counts from the launch's first.
  std::string case_folder;
  std::string launch;
  std::optional<std::string> resume_from;
  std::vector<Place> places;
  std::string address = kLoopback;  ///< Where these ranks listen.
  std::string store_address = kLoopback;
  int store_port = 0;  ///< The server that starts rank 0 picks it.
  /// For the transports. It is longer than the runner's, so that a hang stays a hang.
  double transport_timeout_s = 0;
  bool share_gpus = false;
  /// A rank that throws exits, as it would in real life, and its peers are to fail with it.
  bool errors_spread = false;
  bool stops_runaways = true;

  [[nodiscard]] fs::path folder() const { return fs::path(case_folder) / launch; }
};

RANKCHECK_JSON_FIELDS(Greeting, version, trainer, strategies, precisions, features, supports,
                      faults, absent, gpus, facts)
RANKCHECK_JSON_FIELDS(Place, rank, local_rank, local_processes)
RANKCHECK_JSON_FIELDS(LaunchSpec, job, fault, disruption, case_folder, launch, resume_from, places,
                      address, store_address, store_port, transport_timeout_s, share_gpus,
                      errors_spread, stops_runaways)

}  // namespace rankcheck
