#include "harness/commands/validate/like.h"

#include <gmock/gmock.h>

#include "tests/core/commands/validate/machine.h"

namespace rankcheck::validate::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

Assessment compared(const Hardware& hardware, bool busy = false, const char* version = "1.0") {
  const Accepted accepted{"accepted.json", "1.0", sound_machine(1, 4)};
  Assessment assessment;
  compare_bandwidth(Stage::collectives, hardware, accepted, busy, assessment);
  compare_bandwidth(Stage::links, hardware, accepted, busy, assessment);
  compare_arithmetic(hardware, accepted, version, assessment);
  return assessment;
}

TEST(Like, PassesAMachineThatIsAsGood) {
  Hardware hardware = sound_machine(1, 4);
  hardware.collectives[0].timing->median_s *= 10;  // Its best try is as fast.
  const Assessment assessment = compared(hardware);
  EXPECT_THAT(assessment.findings, IsEmpty());
  EXPECT_THAT(assessment.gaps, IsEmpty());
  EXPECT_THAT(assessment.notes, IsEmpty());
}

TEST(Like, FailsSlowerTransfersUnlessTheMachineWasBusy) {
  Hardware hardware = sound_machine(1, 4);
  hardware.collectives[0].timing->best_s *= 1.3;
  link(hardware, 2, 0).timing.best_s *= 1.3;
  EXPECT_THAT(compared(hardware).findings,
              ElementsAre(Field(&Finding::message, HasSubstr("all-reduce reaches 1.15 GB/s")),
                          Field(&Finding::message, HasSubstr("from rank 2 to 0"))));
  EXPECT_THAT(blamed(compared(hardware).suspects),
              ElementsAre("link 0 2: hardware/unlike-bandwidth"));
  EXPECT_THAT(compared(hardware, /*busy=*/true).findings, IsEmpty());
  EXPECT_THAT(compared(hardware, /*busy=*/true).gaps, SizeIs(2));
}

TEST(Like, BlamesNoPartWhereAllLinksAreSlower) {
  Hardware hardware = sound_machine(1, 4);
  for (LinkFigures& each : hardware.links) each.timing.best_s *= 2;
  EXPECT_THAT(compared(hardware).findings, SizeIs(1));
  EXPECT_THAT(compared(hardware).suspects, IsEmpty());
}

TEST(Like, ComparesBitsOnlyWhereTheyMustBeTheSame) {
  Hardware hardware = sound_machine(1, 4);
  work(hardware, 1).answers[0].digest = "bb";
  EXPECT_THAT(blamed(compared(hardware).suspects), ElementsAre("device 1: hardware/unlike-result"));
  EXPECT_THAT(compared(hardware, false, "2.0").findings, IsEmpty());
  hardware.hosts[0].facts["cuda"] = "13.1";
  EXPECT_THAT(compared(hardware).findings, IsEmpty());
  EXPECT_THAT(compared(hardware).notes, ElementsAre(HasSubstr("not bits")));
}

}  // namespace
}  // namespace rankcheck::validate::test
