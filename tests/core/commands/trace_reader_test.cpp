#include "harness/commands/watch/trace_reader.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "tests/core/seeded.h"

namespace rankcheck::watch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// A trace on disk, which this process is said to write, and its reader.
struct Followed {
  TraceReader::Progress append(std::string_view bytes) {
    std::ofstream(file, std::ios::app) << bytes;
    return reader.read();
  }
  [[nodiscard]] std::vector<std::string> gaps() const { return observation.judge({}, {}).gaps; }

  TemporaryFolder folder;
  fs::path file = folder.path() / "a.trace";
  Observation observation{1};
  TraceReader reader{folder.path(), observation};
};

std::string start_line(int format = kWatchTraceFormat) {
  const Json start = {
      {"event", "start"}, {"format", format}, {"pid", ::getpid()}, {"copy", 0}, {"rank", 0}};
  return to_text(start) + '\n';
}

TEST(AnyWatchedTrace, YieldsEachLineAsItsEndComes) {
  for_each_seed(20, [](Dice& dice) {
    const int most_devices = dice.between(2, 50);
    std::string text = start_line();
    for (int devices = 2; devices <= most_devices; ++devices) {
      text += fmt::format(R"({{"event": "data-parallel", "devices": {}, "padding": "{}"}})",
                          devices, std::string(dice.between(0, 300), 'x'));
      text += '\n';
    }
    Followed trace;
    int lines = 0;
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view part = rest.substr(0, dice.between(1, dice.one_in(4) ? 2000 : 40));
      rest.remove_prefix(part.size());
      const auto ended = static_cast<int>(std::ranges::count(part, '\n'));
      lines += ended;
      ASSERT_EQ(trace.append(part).any_event, ended > 0);
      ASSERT_EQ(trace.observation.ranks(), std::max(lines, 1));
      ASSERT_EQ(trace.observation.state(), RunState::running);
    }
  });
}

TEST(WatchedTrace, OfARankThatOnlySaysWhereItIsShowsNoWork) {
  Followed trace;
  EXPECT_TRUE(trace.append(start_line()).any_work);
  const TraceReader::Progress progress = trace.append("{\"event\": \"stall\"}\n");
  EXPECT_TRUE(progress.any_event);
  EXPECT_FALSE(progress.any_work);
}

TEST(WatchedTrace, OfALaterFormatIsRefused) {
  Followed trace;
  trace.append(start_line(kWatchTraceFormat + 1));
  EXPECT_THAT(trace.gaps(), ElementsAre(HasSubstr("it is of format 2, not 1")));
}

TEST(WatchedTrace, ThatShrinksIsRefused) {
  Followed trace;
  trace.append(start_line());
  fs::resize_file(trace.file, 1);
  trace.reader.read();
  EXPECT_THAT(trace.gaps(), ElementsAre(HasSubstr("a.trace is damaged: it was cut off")));
}

}  // namespace
}  // namespace rankcheck::watch
