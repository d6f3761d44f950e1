#include <ATen/CPUGeneratorImpl.h>

#include "tests/backends/rules.h"

namespace rankcheck::test {
namespace {

using at::Tensor;

Rule holds(const char* name, void (*body)(const Rank&)) { return {.name = name, .body = body}; }

Rule refuses(const char* name, const char* refusal, void (*body)(const Rank&)) {
  return {.name = name, .body = body, .refusal = refusal};
}

Rule on_two_devices(Rule rule) {
  rule.replicas = 2;
  rule.needs_two_devices = true;
  return rule;
}

Tensor host_scalar(double value) { return at::full({}, value); }

Tensor on_second(const Rank& r, const Values& values) { return r.tensor(values).to(r.devices[1]); }

void expect_on(c10::Device device, const Tensor& tensor, const Values& values) {
  EXPECT_EQ(tensor.device(), device);
  EXPECT_EQ(values_of(tensor), values);
}

constexpr const char* kMixed = "same device";

}  // namespace

// clang-format off
std::vector<Rule> placement_rules() {
  return {
    holds("HostScalarJoinsPointwiseOperator", [](const Rank& r) {
      expect_on(r.devices[0], r.tensor({1, 2}) * host_scalar(2), {2, 4});
      expect_on(r.devices[0], host_scalar(5) - r.tensor({1, 2}), {4, 3});
      expect_on(r.devices[0], r.tensor({5, 7}).floor_divide(host_scalar(2)), {2, 3});
      expect_on(r.devices[0], r.tensor({1, 2}).eq_(host_scalar(2)), {0, 1});
    }),
    holds("HostScalarFills", [](const Rank& r) {
      expect_on(r.devices[0], r.tensor({1, 2}).fill_(host_scalar(7)), {7, 7});
      const Tensor mask = r.tensor({0, 1}, at::kBool);
      expect_on(r.devices[0], r.tensor({1, 2}).masked_fill_(mask, host_scalar(7)), {1, 7});
      expect_on(r.devices[0], at::where(mask, r.tensor({1, 2}), host_scalar(7)), {7, 2});
    }),
    holds("HostIndicesIndexDeviceTensor", [](const Rank& r) {
      expect_on(r.devices[0], r.tensor({5, 6, 7}).index({at::arange(2)}), {5, 6});
      Tensor target = r.tensor({5, 6, 7});
      at::index_put_(target, {at::arange(2)}, host_scalar(0));
      expect_on(r.devices[0], target, {0, 0, 7});
    }),
    holds("CopyCrossesBetweenHostAndDevice", [](const Rank& r) {
      expect_on(r.devices[0], r.tensor({0, 0}).copy_(at::arange(2)), {0, 1});
      expect_on(at::kCPU, at::zeros({2}).copy_(r.tensor({3, 4})), {3, 4});
    }),
    holds("HostTensorCanBePinned", [](const Rank& /*r*/) {
      EXPECT_FALSE(at::ones({2}).is_pinned());
      EXPECT_TRUE(at::ones({2}).pin_memory().is_pinned());
    }),
    refuses("HostVectorOperand", kMixed, [](const Rank& r) { r.tensor({1}).add(at::ones({1})); }),
    refuses("HostScalarWrittenTo", kMixed, [](const Rank& r) {
      host_scalar(1).add_(r.tensor({1}).sum());
    }),
    refuses("HostScalarAsClampLimit", kMixed, [](const Rank& r) {
      at::clamp(r.tensor({1}), std::nullopt, host_scalar(4));
    }),
    refuses("HostScalarAsClampLimitInPlace", kMixed, [](const Rank& r) {
      r.tensor({1}).clamp_min_(host_scalar(4));
    }),
    refuses("HostScalarInLogAddExp", kMixed, [](const Rank& r) {
      at::logaddexp(r.tensor({1}), host_scalar(4));
    }),
    refuses("HostScalarComparedWhole", kMixed, [](const Rank& r) {
      static_cast<void>(r.tensor({1}).sum().equal(host_scalar(1)));
    }),
    refuses("HostScalarAsFirstFactor", "same device|CPU Scalar support", [](const Rank& r) {
      r.tensor({1}).addcmul(host_scalar(2), r.tensor({3}));
    }),
    holds("HostScalarAsSecondFactorOrMaximum", [](const Rank& r) {
      expect_on(r.devices[0], r.tensor({1}).addcmul(r.tensor({3}), host_scalar(2)), {7});
      expect_on(r.devices[0], at::maximum(r.tensor({1, 5}), host_scalar(2)), {2, 5});
    }),
    holds("IntegersHaveNoProductsOrPooling", [](const Rank& r) {
      const Tensor vector = r.tensor({1, 2, 3, 4}, at::kLong);
      const Tensor matrix = vector.view({2, 2});
      const Tensor image = vector.view({1, 1, 2, 2});
      const auto lacks_kernel = is_refused("not implemented for 'Long'");
      EXPECT_THAT([&] { matrix.mm(matrix); }, lacks_kernel);
      EXPECT_THAT([&] { matrix.mv(matrix[0]); }, lacks_kernel);
      EXPECT_THAT([&] { vector.matmul(vector); }, lacks_kernel);
      EXPECT_THAT([&] { image.matmul(image); }, lacks_kernel);
      EXPECT_THAT([&] { at::linear(matrix, matrix, matrix[0]); }, lacks_kernel);
      EXPECT_THAT([&] { at::avg_pool2d(image, {2, 2}); }, lacks_kernel);
      EXPECT_THAT([&] { at::max_pool2d(image, {2, 2}); }, lacks_kernel);
      EXPECT_ANY_THROW(at::conv2d(image, image));
    }),
    holds("IntegersHaveHistograms", [](const Rank& r) {
      const Tensor experts = r.tensor({0, 3, 3, 1, 9}, at::kLong);
      EXPECT_EQ(experts.histc(4, 0, 4).scalar_type(), at::kLong);
      expect_on(r.devices[0], experts.histc(4, 0, 4), {1, 1, 0, 2});
      expect_on(r.devices[0], experts.histc(3), {2, 2, 1});
      expect_on(r.devices[0], experts.to(at::kFloat).histc(3), {2, 2, 1});
    }),
    holds("GeneratorIsASeedAndAnOffset", [](const Rank& r) {
      at::Generator generator = at::globalContext().defaultGenerator(r.devices[0]);
      generator.set_current_seed(3);
      const Values first = values_of(at::rand({4}, r.devices[0]));
      const Values second = values_of(at::rand({4}, r.devices[0]));
      EXPECT_NE(first, second);
      EXPECT_EQ(values_of(generator.get_state().view(at::kLong)), Values({3, 8}));
      generator.set_offset(4);
      EXPECT_EQ(values_of(at::rand({4}, r.devices[0])), second);
    }),
    refuses("HostGeneratorsState", "RNG state is wrong size", [](const Rank& r) {
      at::Generator(at::globalContext().defaultGenerator(r.devices[0]))
          .set_state(at::detail::createCPUGenerator().get_state());
    }),
    holds("ForkedChildHasOnlyTheHost", [](const Rank& r) {
      const Tensor inherited = r.tensor({1});
      run_alone([&] {
        const auto is_too_late = testing::AnyOf(is_refused("forked subprocess"),
                                                is_refused("initialization error"));
        EXPECT_THAT([&] { inherited.neg(); }, is_too_late);
        EXPECT_THAT([&] { inherited.cpu(); }, is_too_late);
        EXPECT_THAT([&] { at::ones({1}, r.devices[0]); }, is_too_late);
        expect_on(at::kCPU, at::ones({1}).neg(), {-1});
      });
    }),
    refuses("HostScalarStacked", kMixed, [](const Rank& r) {
      at::stack({r.tensor({1}).sum(), host_scalar(1)});
    }),
    refuses("HostInputToDeviceWeights", kMixed, [](const Rank& r) {
      at::linear(at::ones({1, 2}), r.tensor({1, 2}).view({1, 2}));
    }),
    refuses("HostTokensToDeviceEmbedding", kMixed, [](const Rank& r) {
      at::embedding(r.tensor({1, 2}).view({2, 1}), at::arange(2));
    }),
    refuses("HostTargetsToDeviceLoss", kMixed, [](const Rank& r) {
      at::cross_entropy_loss(r.tensor({1, 2}).view({1, 2}), at::arange(1));
    }),
    refuses("DeviceIndicesIntoHostTensor", kMixed, [](const Rank& r) {
      at::ones({2}).index({r.tensor({0}, at::kLong)});
    }),
    refuses("HostGenerator", "device type for generator", [](const Rank& r) {
      r.tensor({0}).normal_(0, 1, at::detail::createCPUGenerator());
    }),
    refuses("DeviceThatDoesNotExist", "invalid device ordinal", [](const Rank& r) {
      at::ones({1}, at::Device(r.devices[0].type(), 63));
    }),

    on_two_devices(holds("CopyCrossesDevices", [](const Rank& r) {
      expect_on(r.devices[1], r.tensor({1, 2}).to(r.devices[1], at::kDouble), {1, 2});
    })),
    on_two_devices(holds("ResultStaysWithItsOperands", [](const Rank& r) {
      expect_on(r.devices[1], on_second(r, {1, 2}).sum(), {3});
    })),
    on_two_devices(holds("NoIndexMeansCurrentDevice", [](const Rank& r) {
      expect_on(r.devices[0], at::ones({1}, r.devices[0].type()), {1});
      const c10::DeviceGuard guard(r.devices[1]);
      expect_on(r.devices[1], at::ones({1}, r.devices[0].type()), {1});
    })),
    on_two_devices(holds("GradientReturnsAcrossDevices", [](const Rank& r) {
      const Tensor weight = r.tensor({1, 2}).requires_grad_();
      (weight.to(r.devices[1]) * on_second(r, {3, 4})).sum().backward();
      expect_on(r.devices[0], weight.grad(), {3, 4});
    })),
    on_two_devices(refuses("StackAcrossDevices", kMixed, [](const Rank& r) {
      at::stack({r.tensor({1}), on_second(r, {1})});
    })),
    on_two_devices(refuses("ScalarOnAnotherDevice", kMixed, [](const Rank& r) {
      r.tensor({1}).add(on_second(r, {1}).sum());
    })),
    on_two_devices(refuses("ForeachAcrossDevices", kMixed, [](const Rank& r) {
      at::_foreach_add_(Tensors{r.tensor({1})}, Tensors{on_second(r, {1})});
    })),
  };
}
// clang-format on

}  // namespace rankcheck::test
