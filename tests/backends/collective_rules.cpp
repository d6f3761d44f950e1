#include "harness/backends/torch_release.h"
#include "tests/backends/collectives.h"
#include "tests/backends/rules.h"

namespace rankcheck::test {
namespace {

// NCCL has worded these in two ways, and so has torch.
constexpr const char* kDuplicate = "Duplicate GPU detected|Multiple Ranks are using the same GPU";
constexpr const char* kNoSuchDtype = "data type (is not supported )?for NCCL";

/// Sharing a GPU works by hiding from NCCL that it is shared. `nccl2` is bound to the rank's own.
Rule on_own_devices(Rule rule) {
  rule.needs_two_devices = true;
  return classic(rule);
}

/// The first list on rank 0, and the second on rank 1.
Values either(const Rank& r, const Values& first, const Values& second) {
  return r.index == 0 ? first : second;
}

/// 0, 1, 2... on rank 0, and 10, 11, 12... on rank 1.
Tensor counting(const Rank& r, std::int64_t count) {
  return at::arange(count, at::device(r.devices[0]).dtype(at::kFloat)) + (10 * r.index);
}

Tensor zeros(const Rank& r, at::IntArrayRef shape) { return at::zeros(shape, r.devices[0]); }

Tensor on_device_zero(const Rank& r) { return at::ones({1}, at::Device(r.devices[0].type(), 0)); }

ReduceOp premultiply_by(double factor) {
  ReduceOp op;
  op.op_ = ReduceOp::PREMUL_SUM;
  op.supplement_ = c10::make_intrusive<c10d::NCCLPreMulSumSupplement>(factor);
  return op;
}

void expect(const Tensor& tensor, const Values& values) { EXPECT_EQ(values_of(tensor), values); }

// clang-format off
std::vector<Rule> operand_rules() {
  return {
    all_refuse("HostTensor", "No backend type associated with device type cpu", [](const Rank& r) {
      all_reduce(r, at::ones({2}));
    }),
    all_refuse("HostOutput", "CUDA and dense|found tensor on cpu", [](const Rank& r) {
      all_gather(r, at::zeros({4}), counting(r, 2));
    }),
    all_refuse("SparseTensor", "does not support all_reduce with sparse tensors", [](const Rank& r) {
      all_reduce(r, counting(r, 2).to_sparse());
    }),
    all_refuse("TensorWithGaps", "must be contiguous", [](const Rank& r) {
      all_reduce(r, counting(r, 4).slice(0, 0, 4, 2));
    }),
    all_refuse("TransposedTensor", "must be contiguous", [](const Rank& r) {
      broadcast(r, counting(r, 4).view({2, 2}).t(), 0);
    }),
    all_hold("ChannelsLastTensor", [](const Rank& r) {
      const auto image = counting(r, 4).view({1, 2, 2, 1});
      expect(all_reduce(r, image.contiguous(at::MemoryFormat::ChannelsLast)), {10, 12, 14, 16});
    }),
    all_hold("SliceLeavesItsNeighboursAlone", [](const Rank& r) {
      const Tensor whole = counting(r, 3);
      all_reduce(r, whole[1]);
      expect(whole, either(r, {0, 12, 2}, {10, 12, 12}));
    }),
    all_hold("EmptyTensor", [](const Rank& r) {
      expect(all_reduce(r, zeros(r, {0})), {});
      expect(broadcast(r, zeros(r, {0}), 0), {});
      expect(all_gather(r, zeros(r, {0}), zeros(r, {0})), {});
      expect(all_reduce(r, counting(r, 1)), {10});
    }),
    all_hold("InferenceTensor", [](const Rank& r) {
      const c10::InferenceMode inference;
      expect(all_reduce(r, counting(r, 1), ReduceOp::AVG), {5});
      expect(all_gather_list(r, {zeros(r, {1}), zeros(r, {1})}, counting(r, 1)), {0, 10});
    }),
    all_refuse("TwoTensorsInOneCall", "Expecting one tensor only|Only single tensor", [](const Rank& r) {
      Tensors tensors{counting(r, 1), counting(r, 1)};
      r.group->allreduce(tensors);
    }),
    all_refuse("Int16", kNoSuchDtype, [](const Rank& r) {
      broadcast(r, r.tensor({1}, at::kShort), 0);
    }),
    all_refuse("UInt32", kNoSuchDtype, [](const Rank& r) {
      all_reduce(r, r.tensor({1}, at::kUInt32));
    }),
    on_own_devices(all_refuse("TwoRanksOnOneDevice", kDuplicate, [](const Rank& r) {
      all_reduce(r, on_device_zero(r));
    })),
    on_own_devices(all_refuse("TransferOnOneDevice", kDuplicate, [](const Rank& r) {
      transfer(r, on_device_zero(r));
    })),
    on_own_devices(all_refuse("BarrierOnOneDevice", kDuplicate, [](const Rank& r) {
      c10d::BarrierOptions options;
      options.device_ids = {0};
      r.group->barrier(options)->wait();
    })),
  };
}

std::vector<Rule> reduction_rules() {
  return {
    on_ranks(3, all_hold("SumProductMinMax", [](const Rank& r) {
      for (const auto dtype : {at::kByte, at::kChar, at::kInt, at::kLong, at::kHalf, at::kBFloat16,
                               at::kFloat, at::kDouble}) {
        SCOPED_TRACE(dtype);
        const Tensor own = r.tensor({r.index + 2.0}, dtype);
        expect(all_reduce(r, own.clone()), {9});
        expect(all_reduce(r, own.clone(), ReduceOp::PRODUCT), {24});
        expect(all_reduce(r, own.clone(), ReduceOp::MIN), {2});
        expect(all_reduce(r, own.clone(), ReduceOp::MAX), {4});
      }
    })),
    on_ranks(1, all_hold("OneRankKeepsItsValues", [](const Rank& r) {
      expect(all_reduce(r, counting(r, 2), ReduceOp::AVG), {0, 1});
      expect(all_gather(r, zeros(r, {2}), counting(r, 2)), {0, 1});
      expect(all_to_all(r, zeros(r, {2}), counting(r, 2)), {0, 1});
    })),
    all_hold("BoolSumIsOr", [](const Rank& r) {
      const Tensor flags = r.tensor(either(r, {1, 1, 0}, {1, 0, 0}), at::kBool);
      expect(all_reduce(r, flags).view(at::kByte), {1, 1, 0});
    }),
    all_refuse("BoolAverage", "with boolean inputs", [](const Rank& r) {
      all_reduce(r, r.tensor({1}, at::kBool), ReduceOp::AVG);
    }),
    all_hold("FloatAverageScalesBeforeItSums", [](const Rank& r) {
      expect(all_reduce(r, r.tensor({60000}, at::kHalf), ReduceOp::AVG), {60000});
    }),
    all_hold("IntegerAverageSumsBeforeItDivides", [](const Rank& r) {
      const Tensor own = r.tensor(either(r, {1, 3, -3}, {1, 4, -4}), at::kInt);
      expect(all_reduce(r, own, ReduceOp::AVG), {1, 3, -3});
    }),
    all_hold("PremultipliedSum", [](const Rank& r) {
      expect(all_reduce(r, counting(r, 2), premultiply_by(0.25)), {2.5, 3});
    }),
    all_hold("PremultipliedBfloat16", [](const Rank& r) {
      // Before 2.14, NCCL gets the low half of a float for a factor, and that of 0.5 is 0.
      expect(all_reduce(r, r.tensor({4}, at::kBFloat16), premultiply_by(0.5)),
             {RANKCHECK_TORCH_RELEASE < 214 ? 0 : 4});
    }),
    all_refuse("PremultipliedIntegers", "must be half, float, bfloat16 or double", [](const Rank& r) {
      all_reduce(r, r.tensor({1}, at::kInt), premultiply_by(2));
    }),
    all_refuse("BitwiseAnd", "Cannot use ReduceOp.BAND with NCCL", [](const Rank& r) {
      all_reduce(r, r.tensor({1}, at::kInt), ReduceOp::BAND);
    }),
    all_refuse("BitwiseOr", "Cannot use ReduceOp.BOR with NCCL", [](const Rank& r) {
      all_reduce(r, r.tensor({1}, at::kInt), ReduceOp::BOR);
    }),
    all_refuse("BitwiseXor", "Cannot use ReduceOp.BXOR with NCCL", [](const Rank& r) {
      all_reduce(r, r.tensor({1}, at::kInt), ReduceOp::BXOR);
    }),
    all_hold("ComplexIsTwoReals", [](const Rank& r) {
      expect(at::view_as_real(all_reduce(r, at::view_as_complex(counting(r, 2)))), {10, 12});
      expect(at::view_as_real(broadcast(r, at::view_as_complex(counting(r, 2)), 1)), {10, 11});
    }),
    all_refuse("ComplexMaximum", "on complex tensors", [](const Rank& r) {
      all_reduce(r, r.tensor({1}, at::kComplexFloat), ReduceOp::MAX);
    }),
    all_hold("Float8Sum", [](const Rank& r) {  // NCCL needs sm90 for this.
      expect(all_reduce(r, r.tensor({r.index + 0.5}, at::kFloat8_e4m3fn)), {2});
      expect(all_reduce(r, r.tensor({r.index + 0.5}, at::kFloat8_e5m2)), {2});
    }),
    all_hold("Float8FnuzBroadcast", [](const Rank& r) {
      expect(broadcast(r, r.tensor({r.index + 0.5}, at::kFloat8_e4m3fnuz), 1), {1.5});
    }),
    all_refuse("Float8FnuzSum", "Unsupported Float8 type", [](const Rank& r) {
      all_reduce(r, r.tensor({1}, at::kFloat8_e4m3fnuz));
    }),
    all_hold("ReduceWritesOnlyTheRoot", [](const Rank& r) {
      Tensors tensors{counting(r, 4)};
      r.group->reduce(tensors, {.rootRank = 1})->wait();
      expect(tensors[0], either(r, {0, 1, 2, 3}, {10, 12, 14, 16}));
    }),
    all_hold("CoalescedAllReduce", [](const Rank& r) {
      Tensors tensors{counting(r, 1), counting(r, 2)};
      r.group->allreduce_coalesced(tensors)->wait();
      expect(at::cat(tensors), {10, 10, 12});
    }),
    classic(all_refuse("CoalescedMixedDtypes", "identical type", [](const Rank& r) {
      Tensors tensors{r.tensor({1}), r.tensor({1}, at::kHalf)};
      r.group->allreduce_coalesced(tensors);
    })),
  };
}

std::vector<Rule> shape_rules() {
  return {
    all_hold("AllGatherCountsElements", [](const Rank& r) {
      expect(all_gather(r, zeros(r, {2, 3}), counting(r, 3)), {0, 1, 2, 10, 11, 12});
    }),
    all_hold("AllGatherInPlace", [](const Rank& r) {
      const Tensor whole = counting(r, 2);
      expect(all_gather(r, whole, whole[r.index]), {0, 11});
    }),
    all_refuse("AllGatherWrongCount", "world_size times input tensor size", [](const Rank& r) {
      all_gather(r, zeros(r, {5}), counting(r, 2));
    }),
    all_refuse("AllGatherWrongDtype", "same type as input", [](const Rank& r) {
      all_gather(r, zeros(r, {4}).to(at::kInt), counting(r, 2));
    }),
    classic(all_hold("AllGatherListRespectsStrides", [](const Rank& r) {
      const Tensor columns = zeros(r, {2, 2});
      all_gather_list(r, columns.unbind(1), counting(r, 2));
      expect(columns, {0, 10, 1, 11});
    })),
    all_hold("AllGatherListMayBeUneven", [](const Rank& r) {
      const Tensors outputs{zeros(r, {1}), zeros(r, {2})};
      expect(all_gather_list(r, outputs, counting(r, r.index + 1)), {0, 10, 11});
    }),
    classic(all_hold("AllGatherListMayBeTooLong", [](const Rank& r) {
      expect(all_gather_list(r, zeros(r, {3}).split(1), counting(r, 1)).slice(0, 0, 2), {0, 10});
    })),
    classic(all_refuse("AllGatherCoalescedLists", "not support allgather_coalesced", [](const Rank& r) {
      std::vector<Tensors> outputs{{zeros(r, {1})}, {zeros(r, {1})}};
      Tensors inputs{counting(r, 1)};
      r.group->allgather_coalesced(outputs, inputs);
    })),
    all_hold("ReduceScatterCountsElements", [](const Rank& r) {
      const Tensor input = counting(r, 4).view({1, 4});
      expect(reduce_scatter(r, zeros(r, {2}), input, ReduceOp::AVG), either(r, {5, 6}, {7, 8}));
      expect(input, values_of(counting(r, 4)));
    }),
    classic(all_hold("ReduceScatterIgnoresStrides", [](const Rank& r) {
      const Tensor transposed = counting(r, 4).view({2, 2}).t();
      expect(reduce_scatter(r, zeros(r, {2}), transposed), either(r, {10, 12}, {14, 16}));
    })),
    all_refuse("ReduceScatterWrongCount", "output size times world size", [](const Rank& r) {
      reduce_scatter(r, zeros(r, {2}), counting(r, 5));
    }),
    all_hold("ReduceScatterListMayBeUneven", [](const Rank& r) {
      expect(reduce_scatter_list(r, zeros(r, {1}), counting(r, 2).split(1)), either(r, {10}, {12}));
      const Tensors uneven = counting(r, 3).split_with_sizes({1, 2});
      expect(reduce_scatter_list(r, zeros(r, {r.index + 1}), uneven), either(r, {10}, {12, 14}));
    }),
    all_hold("GatherAndScatter", [](const Rank& r) {
      const Tensor rows = zeros(r, {2, 2});
      std::vector<Tensors> lists;
      if (r.index == 1) lists.push_back(rows.unbind());
      gather(r, lists, counting(r, 2), 1);
      expect(rows, either(r, {0, 0, 0, 0}, {0, 1, 10, 11}));
      Tensors outputs{zeros(r, {2})};
      r.group->scatter(outputs, lists, {.rootRank = 1})->wait();
      expect(outputs[0], values_of(counting(r, 2)));
    }),
    all_refuse("GatherToAbsentRoot", "invalid root rank", [](const Rank& r) {
      gather(r, {}, counting(r, 1), 2);
    }),
    all_refuse("GatherIntoShortList", "list size should be 2", [](const Rank& r) {
      gather(r, {{zeros(r, {1})}}, counting(r, 1), r.index);
    }),
    all_refuse("GatherIntoWrongShape", "invalid tensor size", [](const Rank& r) {
      gather(r, {zeros(r, {2, 1, 2}).unbind()}, counting(r, 2), r.index);
    }),
    classic(all_hold("AllToAllDealsElementsNotRows", [](const Rank& r) {
      expect(all_to_all(r, zeros(r, {1, 2}), counting(r, 2).view({1, 2})),
             either(r, {0, 10}, {1, 11}));
    })),
    all_hold("AllToAllWithSplits", [](const Rank& r) {
      const Counts received(2, r.index + 1);
      expect(all_to_all(r, zeros(r, {2 * received[0]}), counting(r, 3), received, {1, 2}),
             either(r, {0, 10}, {1, 2, 11, 12}));
    }),
    all_refuse("AllToAllWrongSplits", "doesn't match total dim 0 size", [](const Rank& r) {
      all_to_all(r, zeros(r, {2}), counting(r, 2), {1, 1}, {1, 2});
    }),
    all_hold("AllToAllLists", [](const Rank& r) {
      Tensors outputs = zeros(r, {2}).split(1);
      Tensors inputs = counting(r, 2).split(1);
      r.group->alltoall(outputs, inputs)->wait();
      expect(at::cat(outputs), either(r, {0, 10}, {1, 11}));
    }),
  };
}

std::vector<Rule> ordering_rules() {
  return {
    all_hold("BarrierNeedsNoOptions", [](const Rank& r) {
      EXPECT_TRUE(r.group->barrier()->wait());
      expect(all_reduce(r, counting(r, 1)), {10});
    }),
    all_hold("CollectivesRunInOrder", [](const Rank& r) {
      Tensors tensors{at::ones({1 << 18}, r.devices[0])};
      for (int i = 0; i < 7; ++i) r.group->allreduce(tensors);
      EXPECT_TRUE(all_reduce(r, tensors[0]).eq(256).all().item<bool>());
    }),
    classic(all_hold("SynchronousCallHasNoWork", [](const Rank& r) {
      Tensors tensors{counting(r, 1)};
      EXPECT_FALSE(r.group->allreduce(tensors, {.asyncOp = false}));
      expect(tensors[0], {10});
    })),
    all_hold("DeviceSynchronisationAwaitsCollectives", [](const Rank& r) {
      Tensors tensors{at::ones({1 << 20}, r.devices[0])};
      const auto work = r.group->allreduce(tensors);
      synchronize_devices(r.devices);
      EXPECT_EQ(tensors[0][-1].item<float>(), 2);
    }),
    all_hold("FutureHoldsDeviceTensors", [](const Rank& r) {
      Tensors tensors{counting(r, 1)};
      const auto future = r.group->allreduce(tensors)->getFuture();
      future->wait();
      const Tensor result = future->value().toTensorVector().at(0);
      EXPECT_EQ(result.device(), r.devices[0]);
      expect(result, {10});
    }),
    all_hold("TransferIgnoresTags", [](const Rank& r) {
      expect(transfer(r, counting(r, 2), /*tag=*/r.index + 5), {0, 1});
    }),
    classic(all_hold("TransferMovesMemoryOrder", [](const Rank& r) {
      const Tensor square = counting(r, 4).view({2, 2});
      transfer(r, r.index == 0 ? square.t() : square);
      expect(square, {0, 1, 2, 3});
    })),
    classic(all_refuse("TransferWithGaps", "non-overlapping and dense", [](const Rank& r) {
      transfer(r, counting(r, 4).slice(0, 0, 4, 2));
    })),
    all_refuse("ReceiveFromAnyRank", "does not support recvAnysource", [](const Rank& r) {
      Tensors tensors{zeros(r, {1})};
      r.group->recvAnysource(tensors, 0);
    }),
  };
}
// clang-format on

}  // namespace

std::vector<Rule> collective_rules() {
  std::vector<Rule> all;
  for (const auto& part : {operand_rules(), reduction_rules(), shape_rules(), ordering_rules()}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

}  // namespace rankcheck::test
