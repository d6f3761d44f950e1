#include "harness/launch/cluster/cluster.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "harness/launch/cluster/transfer.h"

namespace rankcheck {
namespace {

using testing::FieldsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const Variables kSlurmStep = {{"SLURM_PROCID", "5"},    {"SLURM_STEP_NUM_TASKS", "8"},
                              {"SLURM_JOB_ID", "4711"}, {"SLURM_STEP_NUM_NODES", "2"},
                              {"SLURM_STEP_ID", "0"},   {"SLURM_STEP_NODELIST", "gpu[07-08]"}};

Variables with(Variables changes, const Variables& base) {
  changes.insert(base.begin(), base.end());
  return changes;
}

TEST(Launcher, IsAbsentInAShellABatchScriptAndAnInteractiveStep) {
  EXPECT_FALSE(find_launcher({{"RANK", "3"}}));
  EXPECT_FALSE(find_launcher({{"RANK", "0"}, {"WORLD_SIZE", "1"}}));
  EXPECT_FALSE(find_launcher({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}));
  EXPECT_FALSE(find_launcher({{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}}));
}

/// The first task of a step, which is another process, reads from `input`.
std::optional<Launcher> launcher_in_task_that_reads(const Descriptor& input) {
  const pid_t task = ::fork();
  if (task == 0) {
    ::dup2(input.get(), STDIN_FILENO);
    static_cast<void>(::raise(SIGSTOP));
    ::_exit(0);
  }
  ::waitpid(task, nullptr, WUNTRACED);
  std::optional<Launcher> launcher = find_launcher(with(
      {{"SLURM_PROCID", "0"}, {"SLURM_PTY_PORT", "1"}, {"SLURM_TASK_PID", std::to_string(task)}},
      kSlurmStep));
  ::kill(task, SIGKILL);
  ::waitpid(task, nullptr, 0);
  return launcher;
}

TEST(Launcher, IsAbsentInTheShellOfAStepOfManyTasks) {
  EXPECT_FALSE(find_launcher(with({{"SLURM_PROCID", "0"}, {"SLURM_PTY_PORT", "1"}}, kSlurmStep)));
  const Descriptor screen(::posix_openpt(O_RDWR | O_NOCTTY));
  ASSERT_EQ(::unlockpt(screen.get()), 0);
  EXPECT_FALSE(launcher_in_task_that_reads(open_file(::ptsname(screen.get()), O_RDWR | O_NOCTTY)));
}

TEST(Launcher, FindsAStepThatWasStartedFromThatShell) {
  const Variables inherited = with({{"SLURM_PTY_PORT", "1"}}, kSlurmStep);
  EXPECT_TRUE(find_launcher(inherited));
  EXPECT_TRUE(find_launcher(
      with({{"SLURM_PROCID", "0"}, {"SLURM_TASK_PID", std::to_string(::getpid())}}, inherited)));
  EXPECT_TRUE(launcher_in_task_that_reads(open_file("/dev/null", O_RDONLY)));
}

TEST(Launcher, DoesNotTakeALoopbackAddressOnOneOfSeveralNodesForOneMachine) {
  const Variables by_hand = {
      {"RANK", "0"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", "29500"}};
  EXPECT_TRUE(find_launcher(by_hand)->on_one_machine);
  EXPECT_TRUE(find_launcher(with({{"LOCAL_WORLD_SIZE", "4"}}, by_hand))->on_one_machine);
  EXPECT_FALSE(find_launcher(with({{"LOCAL_WORLD_SIZE", "2"}}, by_hand))->on_one_machine);
  EXPECT_THAT(find_launcher(with({{"MASTER_ADDR", "localhost"}}, kSlurmStep)).value(),
              FieldsAre("srun", 5, 8, false, "gpu07", testing::_, std::nullopt));
}

TEST(Launcher, FindsSlurmsFirstNodeAndAPortForEachStep) {
  const Launcher launcher = find_launcher(kSlurmStep).value();
  EXPECT_THAT(launcher, FieldsAre("srun", 5, 8, false, "gpu07", testing::_, std::nullopt));
  EXPECT_EQ(launcher.port, find_launcher(with({{"SLURM_PROCID", "0"}}, kSlurmStep))->port);
  EXPECT_NE(launcher.port, find_launcher(with({{"SLURM_STEP_ID", "1"}}, kSlurmStep))->port);
  EXPECT_EQ(find_launcher(with({{"MASTER_PORT", "1234"}}, kSlurmStep))->port, 1234);
}

TEST(Launcher, PrefersTorchrunToTheSlurmStepAroundIt) {
  const Variables torchrun = {{"RANK", "1"},
                              {"WORLD_SIZE", "2"},
                              {"LOCAL_WORLD_SIZE", "2"},
                              {"MASTER_ADDR", "a"},
                              {"MASTER_PORT", "29500"},
                              {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                              {"TORCHELASTIC_RESTART_COUNT", "3"}};
  EXPECT_THAT(find_launcher(with(torchrun, kSlurmStep)).value(),
              FieldsAre("torchrun", 1, 2, true, "a", 29500, "rankcheck/port/3"));
}

TEST(Launcher, NamesWhatIsMissingOrWrong) {
  const Variables mpi = {{"OMPI_COMM_WORLD_RANK", "0"},
                         {"OMPI_COMM_WORLD_SIZE", "4"},
                         {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
  EXPECT_THAT([&] { find_launcher(mpi); }, ThrowsMessage<UsageError>(HasSubstr("-x MASTER_ADDR")));
  EXPECT_THAT([&] { find_launcher(with({{"OMPI_COMM_WORLD_RANK", "4"}}, mpi)); },
              ThrowsMessage<UsageError>(HasSubstr("from 0 to 3")));
}

TEST(Launcher, ReadsSlurmsNodeLists) {
  EXPECT_EQ(first_host("solo"), "solo");
  EXPECT_EQ(first_host("a,b[1-2]"), "a");
  EXPECT_EQ(first_host("gpu[009,011-013],login"), "gpu009");
  EXPECT_EQ(first_host("rack[1-2]-node[03,05].ib"), "rack1-node03.ib");
}

TEST(Cluster, NumbersRanksWithinEachMachine) {
  const std::vector<Member> members = {{"", "a", ""}, {"", "b", ""}, {"", "a", ""}, {"", "b", ""}};
  EXPECT_THAT(seat_members(members, 3),
              testing::ElementsAre(FieldsAre(0, 0, 2), FieldsAre(1, 0, 1), FieldsAre(2, 1, 2)));
}

TEST(Transfer, MirrorsFilesAsTheyGrow) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  Channel near(Descriptor{ends[0]}, "near");
  Channel far(Descriptor{ends[1]}, "far");
  const TemporaryFolder from;
  const TemporaryFolder to;
  fs::create_directory(from.path() / "a b");
  FileSender sender(near, from.path());
  for (const std::string& content :
       {std::string(), std::string("\xff\0", 2), std::string("\xff\0+", 3)}) {
    replace_file(from.path() / "a b/file", content);
    sender.send(from.path());
    ASSERT_TRUE(receive_file(far.receive(Seconds(10)), to.path()));
    EXPECT_EQ(read_file(to.path() / "a b/file"), content);
  }
  sender.send(from.path());
  EXPECT_FALSE(far.try_receive());
}

TEST(Transfer, WritesNothingOutsideItsFolder) {
  const TemporaryFolder outer;
  const fs::path outside = outer.path() / "outside";
  for (const std::string& path : {std::string("a/../../outside"), outside.string()}) {
    const Json message = {{"file", path}, {"at", 0}, {"bytes", Json::binary({1})}};
    EXPECT_THROW(receive_file(message, outer.path() / "case"), HarnessError);
  }
  EXPECT_FALSE(fs::exists(outside));
}

}  // namespace
}  // namespace rankcheck
