// Follows the growing traces of a watched command's processes.
#pragma once

#include <sys/types.h>

#include <ios>
#include <map>

#include "harness/checks/consistency/observation.h"
#include "harness/support/files.h"

namespace rankcheck::watch {

/// Passes on each trace's new lines, and tells when its process has gone. A trace that is damaged,
/// or grows faster than it can be read, makes it abandon the observation.
class TraceReader {
 public:
  TraceReader(fs::path folder, Observation& observation)
      : folder_(std::move(folder)), observation_(observation) {}

  struct Progress {
    bool any_event = false;
    bool any_work = false;  ///< An event other than a report of where a silent rank is.
    bool is_behind = false;
  };

  Progress read();

 private:
  struct Trace {
    int number = 0;
    pid_t pid = 0;
    std::streamoff offset = 0;
    bool is_closed = false;
  };

  int read_some(const fs::path& path, Trace& trace, Progress& progress);

  fs::path folder_;
  Observation& observation_;
  std::map<fs::path, Trace> traces_;
  std::string line_;
};

}  // namespace rankcheck::watch
