#include <csignal>

#include "harness/cli/command_line.h"
#include "harness/launch/parts.h"

int main(int argc, char** argv) {
  // If it were inherited as ignored, no child would leave a status.
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  rankcheck::anchor_cache();
  return rankcheck::run_command_line(argc, argv);
}
