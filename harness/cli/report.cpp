#include "harness/cli/commands.h"

namespace rankcheck {
namespace {

class ReportCommand final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.summary = "Render results as a page and a summary";
    arguments.positionals("DIR", "A folder that holds results.json", folders_).required = true;
  }

  int run(const Invocation&) override {
    return exit_status([]() -> Conclusion { throw HarnessError("this build has no `report`"); });
  }

 private:
  std::vector<std::string> folders_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace rankcheck
