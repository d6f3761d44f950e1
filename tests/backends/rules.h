// The rules of CUDA and NCCL that the virtual GPUs claim to follow. The same tables run on real
// GPUs (RANKCHECK_TEST_BACKEND=nccl), where a failure shows that the emulation is wrong.
#pragma once

#include <ostream>

#include "tests/backends/ranks.h"

namespace rankcheck::test {

struct Rule {
  const char* name;
  void (*body)(const Rank&);
  /// If set, `body` must throw on every rank, with a message in which this pattern is found.
  const char* refusal = nullptr;
  int processes = 1;
  int replicas = 1;
  bool needs_two_devices = false;
  /// The rule is the classic ProcessGroupNCCL's, and `nccl2` does otherwise.
  bool classic_only = false;

  friend void PrintTo(const Rule& rule, std::ostream* out) { *out << rule.name; }
};

inline Rule all_hold(const char* name, void (*body)(const Rank&)) {
  return {.name = name, .body = body, .processes = 2};
}

inline Rule all_refuse(const char* name, const char* refusal, void (*body)(const Rank&)) {
  return {.name = name, .body = body, .refusal = refusal, .processes = 2};
}

inline Rule on_ranks(int processes, Rule rule) {
  rule.processes = processes;
  return rule;
}

inline Rule classic(Rule rule) {
  rule.classic_only = true;
  return rule;
}

std::vector<Rule> placement_rules();
std::vector<Rule> collective_rules();
std::vector<Rule> transfer_rules();

}  // namespace rankcheck::test
