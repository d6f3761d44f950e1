// Averages gradients over the ranks while backward is still running.
//
// Parameters are grouped into buckets, last layer first, which is roughly the order in which
// backward reaches them. A hook on each parameter counts its bucket down, and a complete bucket
// goes into an all-reduce that overlaps with the rest of backward.
//
// Ranks may differ in what they use: a branch of the model that only some samples take, or no
// sample at all. They must not differ in their collectives. So every rank sends every bucket, in
// the same order and with the same layout:
//
//     | gradient 0 | gradient 1 | ... | used 0 | used 1 | ... |
//
// A rank that has no gradient for a parameter sends zeros, and 0 for `used`. If `used` is still 0
// after the sum, no rank had one, and the parameter keeps an undefined gradient. That is not the
// same as zeros, under which weight decay and momentum would go on moving it.
#pragma once

#include <rankcheck/workload.h>

#include <functional>
#include <vector>

#include "reference_trainer/world.h"

namespace reference {

class Reducer {
 public:
  /// Tiny, so that rankcheck's tiny models fill several buckets. PyTorch's hold 25 MiB.
  static constexpr std::int64_t kBucketElements = 512;

  /// `parameters` share one dtype, and come in the same order on every rank.
  Reducer(const rankcheck::NamedTensors& parameters, World world);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  virtual ~Reducer();

  /// Call it just before a step's last backward pass, which will be that of `loss`. Earlier passes
  /// only accumulate, at no cost in communication.
  virtual void prepare(const at::Tensor& loss);

  /// Collective. Call it once per step, even on a rank that ran no backward pass. Afterwards each
  /// gradient is the mean of the ranks'.
  virtual void finish();

 protected:
  /// What this rank adds to the sum for a bucket of `parameters`.
  [[nodiscard]] virtual at::Tensor pack(const std::vector<at::Tensor>& parameters) const;

  /// Sets the gradients of a bucket of `parameters` from the ranks' sum.
  virtual void unpack(const at::Tensor& sum, const std::vector<at::Tensor>& parameters) const;

  /// Until this returns, a bucket's buffer holds anything between this rank's part and the sum.
  virtual void wait_for(c10d::Work& work) const { work.wait(); }

  /// The layout above, from this rank's gradients.
  [[nodiscard]] static at::Tensor lay_out(const std::vector<at::Tensor>& parameters);

  /// Arms the hooks: each bucket now waits for those of its parameters that are `expected`.
  void await(const std::function<bool(const at::Tensor&)>& expected);

  /// Waits for the buckets that were sent, unpacks them, and disarms the hooks.
  void receive();

  [[nodiscard]] const World& world() const { return world_; }

 private:
  struct Bucket {
    std::vector<at::Tensor> parameters;
    std::int64_t elements = 0;
    std::int64_t awaited = 0;  ///< Gradients that the running backward pass has yet to deliver.
    at::Tensor buffer;
    c10::intrusive_ptr<c10d::Work> work;
  };

  void on_gradient(std::size_t bucket);
  void send_next_bucket();

  World world_;
  std::vector<Bucket> buckets_;
  std::size_t sent_ = 0;  ///< How many buckets this step has sent. They leave in order.
  bool armed_ = false;
};

}  // namespace reference
