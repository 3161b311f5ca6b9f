// The plans without weights, run by parts into the caller's memory.
#include "ops/plan_test.h"
#include "ops/static/elementwise/add.h"
#include "ops/static/elementwise/broadcast.h"
#include "ops/static/elementwise/byte_maps.h"
#include "ops/static/elementwise/mul.h"
#include "ops/static/elementwise/prelu.h"
#include "ops/static/norms/mean.h"
#include "ops/static/norms/norm.h"
#include "ops/static/pixels/cat.h"
#include "ops/static/pixels/pad.h"
#include "ops/static/pixels/pool.h"
#include "ops/static/pixels/upsample.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {
namespace {

class StaticPlans : public PlanTest {
 protected:
  void SetUp() override {
    PlanTest::SetUp();
    q = randomImages({3, 10, 25, 23});
    other = randomImages(q.sizes());
    x = realValues(q, 0.02F, 128);
    spec = TensorSpec::of(q);
  }

  // The operator on x and `arguments`, with the output of `format`.
  at::Tensor expected(const char* name, torch::jit::Stack arguments) const {
    arguments.insert(arguments.begin(), {q, 0.02, 128});
    return callOperator(name, arguments, {{"scale", 0.01}, {"zero_point", 99}});
  }

  at::Tensor q, other;
  kernels::RealValues x;
  TensorSpec spec;
  const OutputFormat format{"plan", 0.01, 99};
};

TEST_F(StaticPlans, Conversions) {
  const at::Tensor scales = at::rand({25}).add(0.1), zeroPoints = at::randint(256, {25}, at::kInt);
  const auto operandsOf = [&](const at::Tensor& input) {
    return ConversionPlan::Operands{input.const_data_ptr(), scales.const_data_ptr<float>(),
                                    zeroPoints.const_data_ptr<int32_t>()};
  };
  const at::Tensor real = runByParts(DequantizePlan(spec, 2), operandsOf(q));
  EXPECT_TRUE(isSame(real, callOperator("dequantize_per_channel", {q, scales, zeroPoints, 2})));
  EXPECT_TRUE(isSame(runByParts(QuantizePlan(spec, 2), operandsOf(real)), q));
  EXPECT_TRUE(isSame(runByParts(QuantizePlan(spec), operandsOf(real)),
                     callOperator("quantize", {real, scales[0].item(), zeroPoints[0].item()})));
}

TEST_F(StaticPlans, SumsAndProducts) {
  const kernels::RealValues y = realValues(other, 0.005F, 7);
  EXPECT_TRUE(isSame(runByParts(AddPlan(spec), {x, y, format}), expected("add", {other, 0.005, 7})));
  EXPECT_TRUE(isSame(runByParts(MulPlan(spec), {x, y, format}), expected("mul", {other, 0.005, 7})));
  const at::Tensor gate = at::rand({3, 10, 1, 1});
  EXPECT_TRUE(isSame(runByParts(AffinePlan(spec, 3, 10), {x, gate.const_data_ptr<float>(), nullptr, format}),
                     expected("mul", {gate, 1.0, 0})));
}

TEST_F(StaticPlans, AProductReportsNaNOnlyIfItMustRoundIt) {
  const at::Tensor values = at::full({5}, NAN), output = at::empty({5});
  const kernels::RealValues real = realValues(values, 1, 0);
  for (const OutputFormat& each : {format, OutputFormat()}) {
    const MulPlan plan(TensorSpec::of(values, each.dtype()));
    EXPECT_EQ(plan.run({real, real, each}, output.data_ptr(), plan.work().whole()),
              each.dtype() == at::kFloat);
  }
}

TEST_F(StaticPlans, BinaryResultsHaveTheStridesOfAten) {
  std::vector<at::Tensor> operands{at::zeros({}), at::zeros({4}), at::zeros({3, 1}),
                                   at::zeros({4}).expand({2, 3, 3, 4})};
  for (const auto& sizes : {ints({2, 3, 3, 4}), ints({1, 3, 1, 4}), ints({2, 1, 3, 1})}) {
    std::vector<int64_t> order{0, 1, 2, 3};
    do {
      operands.push_back(at::empty_permuted(sizes, order).zero_());
    } while (std::ranges::next_permutation(order).found);
  }
  for (const at::Tensor& a : operands) {
    for (const at::Tensor& b : operands) {
      const TensorSpec result = binaryResult(TensorSpec::of(a), TensorSpec::of(b), at::kFloat);
      const at::Tensor sum = a.add(b);
      ASSERT_TRUE(sum.sizes().equals(result.sizes) && sum.strides().equals(result.strides))
          << c10::str(a.sizes(), a.strides(), b.sizes(), b.strides());
    }
  }
}

TEST_F(StaticPlans, Activations) {
  const at::Tensor table = randomBytes({256}), slopes = at::randn({10});
  EXPECT_TRUE(isSame(runByParts(ReluPlan(spec), {x.bytes, 99}), callOperator("relu", {q, 99})));
  EXPECT_TRUE(isSame(runByParts(TablePlan(spec), {x.bytes, table.const_data_ptr<uint8_t>()}),
                     callOperator("apply_table", {q, table})));
  EXPECT_TRUE(isSame(runByParts(PreluPlan(spec, 10), {x, slopes.const_data_ptr<float>(), nullptr, format}),
                     expected("prelu", {slopes})));
}

TEST_F(StaticPlans, Pools) {
  const ImageShape shape("pool", "q", q.sizes(), 2);
  const RegularWindows windows("pool", shape, 3, 2, 1, 1, false);
  EXPECT_TRUE(isSame(runByParts(MaxPoolPlan(shape, windows), {x.bytes}),
                     callOperator("max_pool2d", {q, ints({3}), ints({2}), ints({1})})));
  EXPECT_TRUE(isSame(runByParts(AveragePoolPlan(shape, windows, at::kByte), {x, format}),
                     expected("avg_pool2d", {ints({3}), ints({2}), ints({1})})));
  EXPECT_TRUE(isSame(
      runByParts(AveragePoolPlan(shape, AdaptiveWindows{shape.extents, {1, 4, 3}}, at::kByte), {x, format}),
      expected("adaptive_avg_pool2d", {ints({4, 3})})));
}

TEST_F(StaticPlans, PadAndUpsample) {
  const auto amounts = ints({1, 2, 3, 0});
  EXPECT_TRUE(isSame(runByParts(PadPlan::of(q.sizes(), amounts, "reflect").value(), {x.bytes, 128}),
                     callOperator("pad", {q, 128, amounts, "reflect"})));
  EXPECT_FALSE(PadPlan::of(q.sizes(), {-1, 0, 0, 0}, "constant"));
  const UpsamplePlan upsample(3, 10, {25, 40, true, {}}, {23, 31, true, {}}, at::kByte);
  EXPECT_TRUE(
      isSame(runByParts(upsample, {x, format}), expected("upsample_bilinear2d", {ints({40, 31}), true, {}})));
}

// What the plan was told of copies does not bind its operands.
TEST_F(StaticPlans, Cat) {
  const CatPlan plan(TensorSpec::channelsLast({3, 20, 25, 23}, 1, at::kByte), 1, {{10, true}, {10, true}});
  const kernels::RealValues inputs[] = {x, realValues(other, 0.03F, 5)};
  for (const float scale : {0.02F, 0.05F}) {
    EXPECT_TRUE(isSame(runByParts(plan, {inputs, scale, 128}),
                       callOperator("cat", {std::vector{q, other}, std::vector{0.02, 0.03}, ints({128, 5}), 1,
                                            scale, 128})));
  }
}

TEST_F(StaticPlans, MeanAndGroupNormFollowTheSameSums) {
  const PixelPieces pieces(q.sizes());
  ASSERT_GT(pieces.perImage, 1);
  const at::Tensor sums = runByParts(ChannelSumsPlan(pieces), x), weight = at::randn({10});
  EXPECT_TRUE(isSame(runByParts(MeanPlan(pieces, 2, at::kByte), {sums.const_data_ptr<float>(), format}),
                     expected("mean", {ints({2, 3})})));
  const at::Tensor factors =
      runByParts(GroupFactorsPlan(pieces, 5),
                 {sums.const_data_ptr<float>(), {weight.const_data_ptr<float>(), nullptr, 1e-5}});
  EXPECT_TRUE(isSame(runByParts(AffinePlan(spec, 3, 10), {x, factors[0].const_data_ptr<float>(),
                                                          factors[1].const_data_ptr<float>(), format}),
                     expected("group_norm", {2, weight, {}, 1e-5})));
}

TEST_F(StaticPlans, BatchNorm) {
  q = randomImages({2, 70, 3, 3});
  const at::Tensor means = at::randn({70}), variances = at::rand({70}).add(1);
  const at::Tensor factors = runByParts(
      RunningFactorsPlan(70),
      {means.const_data_ptr<float>(), variances.const_data_ptr<float>(), {nullptr, nullptr, 1e-5}});
  EXPECT_TRUE(isSame(runByParts(AffinePlan(TensorSpec::of(q), 1, 70),
                                {realValues(q, 0.02F, 128), factors[0].const_data_ptr<float>(),
                                 factors[1].const_data_ptr<float>(), format}),
                     expected("batch_norm", {{}, {}, means, variances, 1e-5})));
}

}  // namespace
}  // namespace jitquant::ops
