#include "harness/cli/commands.h"

namespace rankcheck {
namespace {

class BisectCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.summary = "Find the commit that broke training";
    arguments.rest("COMMAND", "`run` or `watch`, and its arguments", command_);
  }

  int run(const Invocation&) override {
    return exit_status([]() -> Conclusion { throw HarnessError("this build has no `bisect`"); });
  }

 private:
  std::vector<std::string> command_;
};

}  // namespace

std::unique_ptr<Command> make_bisect_command() { return std::make_unique<BisectCommand>(); }

}  // namespace rankcheck
