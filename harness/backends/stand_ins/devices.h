// Which devices a process sees. As with CUDA, that is settled at its first call, and no fork of it
// can use them after that.
#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace rankcheck::stand_ins {

class Devices {
 public:
  /// The command's settings give their number, and otherwise there is one.
  Devices();

  /// Returns false if it is too late for a change.
  bool configure(int count, int first);
  /// Each as the whole machine numbers it, by CUDA_VISIBLE_DEVICES.
  [[nodiscard]] std::vector<int> visible() const;

  void start();
  void note_fork() { is_inherited_ = has_started_.load(); }
  [[nodiscard]] bool is_inherited() const { return is_inherited_; }
  [[nodiscard]] bool is_usable() const { return has_started_ && !is_inherited_; }

  // These are for after `start`.
  [[nodiscard]] int count() const { return static_cast<int>(numbers_.size()); }
  [[nodiscard]] bool exists(int device) const { return device >= 0 && device < count(); }
  [[nodiscard]] int number_of(int device) const { return numbers_.at(device); }

  /// This thread's.
  static int& current();

 private:
  int count_ = 1;
  int first_ = 0;
  std::vector<int> numbers_;
  std::atomic<bool> has_started_ = false;
  std::atomic<bool> is_inherited_ = false;
};

}  // namespace rankcheck::stand_ins
