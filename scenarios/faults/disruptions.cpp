// The faults of the disruptions family.
#include <ATen/ATen.h>
#include <fmt/format.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "scenarios/faults/faults.h"

namespace reference::faults {
namespace {

namespace fs = std::filesystem;
using rankcheck::Session;

/// `torch.save(state, path)`.
class WritesInPlace : public Checkpointer {
 public:
  using Checkpointer::Checkpointer;

 protected:
  void write(const fs::path& path, const std::vector<char>& bytes) const override {
    fs::create_directories(path.parent_path());
    write_durably(path, bytes);
  }
};

/// Stages and renames, with a stream whose state it never asks for.
class TrustsTheStream : public Checkpointer {
 public:
  using Checkpointer::Checkpointer;

 protected:
  void write(const fs::path& path, const std::vector<char>& bytes) const override {
    const fs::path partial = path.string() + ".partial";
    fs::create_directories(path.parent_path());
    std::ofstream(partial, std::ios::binary).write(bytes.data(), std::ssize(bytes));
    fs::rename(partial, path);
  }
};

/// Each rank acts on the signals that it has had itself.
class StopsAlone : public Preemption {
 public:
  using Preemption::Preemption;

  [[nodiscard]] bool is_due() const override { return was_signalled(); }
};

/// Starts each bucket's all-reduce, and does not wait for it.
class DoesNotWait : public Reducer {
 public:
  using Reducer::Reducer;

 protected:
  void wait_for(c10d::Work& /*work*/) const override {}
};

/// Logs whatever went wrong, and goes on to its orderly end.
void train_and_log_errors(Session& session) {
  try {
    train(session, Parts());
  } catch (const std::exception& error) {
    fmt::print("Training was interrupted: {}\n", error.what());
  }
}

/// After an error, each rank leaves a marker and waits for the others', so that all tidy up
/// together.
void train_and_await_markers(Session& session) {
  const auto marker = [](int rank) { return fs::path(fmt::format("done-{}", rank)); };
  const auto await_peers = [&] {
    std::ofstream(marker(session.group()->getRank())).put('\n');
    for (int rank = 0; rank < session.group()->getSize(); ++rank) {
      while (!fs::exists(marker(rank))) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  };
  try {
    train(session, Parts());
  } catch (const std::exception&) {
    await_peers();
    throw;
  }
}

}  // namespace

Faults disruption_faults() {
  return {
      {"written-in-place", replacing(&Parts::checkpointer, make<WritesInPlace>)},
      {"write-error-ignored", replacing(&Parts::checkpointer, make<TrustsTheStream>)},
      {"stops-alone", replacing(&Parts::preemption, make<StopsAlone>)},
      {"all-reduce-not-awaited", replacing(&Parts::reducer, make<DoesNotWait>)},
      {"error-swallowed", train_and_log_errors},
      {"teardown-waits-for-peers", train_and_await_markers},
  };
}

}  // namespace reference::faults
