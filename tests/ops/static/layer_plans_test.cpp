#include "ops/random_convs.h"
#include "ops/runtime/team.h"
#include "ops/static/layers/conv_plan.h"
#include "ops/static/layers/interleave.h"
#include "ops/static/layers/linear.h"

namespace jitquant::ops {
namespace {

class LayerPlans : public PlanTest {};

ConvPlan planConv(const PackedConv& weight, const TensorSpec& x, at::ScalarType dtype = at::kByte) {
  return {weight, ConvShape(weight.geometry(), x.sizes), x, dtype};
}

// Each band of the second conv runs as soon as the first has made the lines that it reads.
TEST_F(LayerPlans, AChainOfConvsRunsBandByBandInOneTeam) {
  constexpr int64_t kChannels = 72, kImages = 2, kHeight = 11, kLines = kImages * kHeight, kBand = 3;
  const at::Tensor x = randomImages({kImages, kChannels, kHeight, 7});
  const auto firsts = convOfEachForm(kChannels), seconds = convOfEachForm(kChannels);
  for (const auto& first : firsts) {
    for (const auto& second : seconds) {
      const ConvPlan head = planConv(*first, TensorSpec::of(x)), tail = planConv(*second, head.output());
      ASSERT_EQ(tail.input().strides, head.output().strides);
      const at::Tensor hidden = callersBuffer(head.output()), y = callersBuffer(tail.output());
      const LayerOperands headOperands{realValues(x, 0.02F, 128), {"head", 0.02F, 0}};
      const LayerOperands tailOperands{
          realValues(hidden, 0.02F, 0), {"tail", 0.05F, 99}, realValues(x, 0.02F, 128)};

      TeamMember::runTeam(2, [&](TeamMember member) {
        const auto runShare = [&](const ConvPlan& plan, const LayerOperands& operands,
                                  const at::Tensor& output, Range lines) {
          const Part band = plan.band(lines);
          const Range own = partOf(band.rows.size(), 1, member.size, member.index);
          if (own.size() > 0)
            runPart(plan, operands, output,
                    {{band.rows.begin + own.begin, band.rows.begin + own.end}, band.columns});
        };
        for (int64_t line = 0, made = 0; line < kLines; line += kBand) {
          // A window reaches one line further, and Winograd form may finish a pair.
          const int64_t end = std::min(line + kBand, kLines), needed = std::min(end + 2, kLines);
          runShare(head, headOperands, hidden, {std::exchange(made, needed), needed});
          member.waitForAll();
          runShare(tail, tailOperands, y, {line, end});
        }
      });

      const at::Tensor expected = callOperator(
          "conv2d", {callOperator("conv2d", {x, 0.02, 128, first, 0.02, 0}), 0.02, 0, second, 0.05, 99},
          {{"residual", x}, {"residual_scale", 0.02}, {"residual_zero_point", 128}});
      EXPECT_TRUE(isSame(y, expected))
          << "forms " << first->form().index() << " and " << second->form().index();
    }
  }
}

TEST_F(LayerPlans, ABandWritesOnlyItsLines) {
  const at::Tensor x = randomImages({2, 32, 5, 3});
  for (const auto& weight : convOfEachForm(32)) {
    const ConvPlan plan = planConv(*weight, TensorSpec::of(x));
    const at::Tensor y = callersBuffer(plan.output()), expected = y.clone();
    const at::Tensor whole = callOperator("conv2d", {x, 0.02, 128, weight, 0.02, 128});
    expected[1].narrow(1, 2, 2).copy_(whole[1].narrow(1, 2, 2));
    runPart(plan, {realValues(x, 0.02F, 128), {"conv", 0.02F, 128}}, y, plan.band({7, 9}));
    EXPECT_TRUE(isSame(y, expected)) << "form " << weight->form().index();
  }
}

// A zero point of 0 lets the first run skip rows of padding, which the second must not.
TEST_F(LayerPlans, OnePlanRerunsEachSampleWithScalesOfItsOwn) {
  const at::Tensor batch = randomImages({2, 40, 6, 5});
  for (const auto& weight : convOfEachForm(40)) {
    const ConvPlan plan = planConv(*weight, TensorSpec::of(batch.narrow(0, 0, 1)));
    for (const auto& [sample, scale, zeroPoint] : {std::tuple(0, 0.02F, 0), {1, 0.3F, 77}, {0, 0.01F, 200}}) {
      const at::Tensor x = batch.narrow(0, sample, 1);
      const at::Tensor y = runByParts(plan, {realValues(x, scale, zeroPoint), {"conv", 2 * scale, 128}});
      EXPECT_TRUE(isSame(y, callOperator("conv2d", {x, scale, zeroPoint, weight, 2 * scale, 128})))
          << "form " << weight->form().index() << ", zero point " << zeroPoint;
    }
  }
}

TEST_F(LayerPlans, AConvRoundsFloatsAsItGoesAndReportsNaN) {
  const auto weight = randomConv(20, 3, 3);
  for (const at::Tensor& x : {at::randn({1, 3, 9, 9}), channelsLast(at::randn({1, 3, 9, 9}), 1)}) {
    const ConvPlan plan = planConv(*weight, TensorSpec::of(x), at::kFloat);
    ASSERT_EQ(plan.input().dtype, at::kFloat);
    ASSERT_EQ(plan.input().strides, x.strides());
    const LayerOperands operands{realValues(x, 0.02F, 128), {}};
    const at::Tensor y = runByParts(plan, operands);
    EXPECT_TRUE(isSame(y, callOperator("conv2d", {x, 0.02, 128, weight})));
    x[0][1][8][4].fill_(NAN);
    EXPECT_TRUE(plan.run(operands, y.data_ptr(), plan.band({0, 4})));
    EXPECT_FALSE(plan.run(operands, y.data_ptr(), plan.band({4, 9})));
  }
}

TEST_F(LayerPlans, ATransposedConvIsTwoPlans) {
  const PlainWeight plain = randomWeight({8, 5, 3, 3}, 5);
  const auto weight =
      c10::make_intrusive<PackedConv>(plain, ConvGeometry({2, true, 2, 1, 1, 1}, plain.values));
  const at::Tensor x = randomImages({2, 8, 4, 5});
  const ConvShape shape(weight->geometry(), x.sizes());
  const at::Tensor phased = runByParts(ConvPlan(*weight, shape, TensorSpec::of(x), at::kByte),
                                       {realValues(x, 0.02F, 128), {"conv", 0.02F, 128}});
  EXPECT_TRUE(
      isSame(runByParts(InterleavePlan(weight->geometry(), shape, at::kByte), {phased.const_data_ptr()}),
             callOperator("conv_transpose2d", {x, 0.02, 128, weight, 0.02, 128})));
}

TEST_F(LayerPlans, Linear) {
  const auto weight = randomLinear(200, 33);
  const at::Tensor gains = at::randn({200});
  for (const at::Tensor& x : {randomBytes({2, 33}), at::randn({3, 7, 33})}) {
    const LinearPlan plan(*weight, x.sizes(), x.scalar_type(), at::kByte);
    for (const float scale : {0.02F, 0.05F}) {
      const LayerOperands operands{realValues(x, scale, 128),
                                   {"linear", scale, 99},
                                   {},
                                   {"linear", "silu", 0},
                                   gains.const_data_ptr<float>()};
      EXPECT_TRUE(
          isSame(runByParts(plan, operands), callOperator("linear", {x, scale, 128, weight, scale, 99},
                                                          {{"activation", "silu"}, {"gains", gains}})));
    }
  }
}

}  // namespace
}  // namespace jitquant::ops
