#include "harness/cli/commands.h"
#include "harness/cli/options.h"

namespace rankcheck {
namespace {

class WatchCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.summary = "Check an unmodified training script";
    declare_rank_options(arguments, options_);
    declare_flow_options(arguments, options_);
    declare_gate_options(arguments, options_);
    arguments.rest("COMMAND", "What starts one rank, such as `python train.py`", command_);
  }

  int run(const Invocation&) override {
    return exit_status([]() -> Conclusion { throw HarnessError("this build has no `watch`"); });
  }

 private:
  SharedOptions options_;
  std::vector<std::string> command_;
};

}  // namespace

std::unique_ptr<Command> make_watch_command() { return std::make_unique<WatchCommand>(); }

}  // namespace rankcheck
