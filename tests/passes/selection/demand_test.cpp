#include "passes/selection/demand.h"

#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

Demand demandOnFirstConv(const std::string& body) {
  const Lowering lowering(Stage::Chosen, convModel("y = self.conv(x)\n" + body));
  return demandOn(firstOf(lowering.graph, "aten::conv2d")->output());
}

TEST(Demand, IsBoundedOnlyWhereEveryReaderClamps) {
  const Demand pooled = demandOnFirstConv("return self.conv(torch.max_pool2d(y, 2).relu())");
  EXPECT_EQ(std::pair(pooled.bounds.min, pooled.bounds.max),
            std::pair(std::optional(0.0), std::optional<double>()));
  EXPECT_EQ(pooled.magnitude, kFixedParams.magnitude());
  EXPECT_FALSE(demandOnFirstConv("return self.conv(y.relu()), self.conv(y)").bounds.min);
  const Bounds both =
      demandOnFirstConv("return self.conv(y.clamp(1., 2.)), self.conv(y.clamp(-3., 1.))").bounds;
  EXPECT_EQ(std::pair(both.min, both.max), std::pair(std::optional(-3.0), std::optional(2.0)));
}

WeightFormat guessedInt8(const Layer& layer) {
  WeightFormat format = staticInt8(layer);
  std::get<StaticInt8>(format).refit.emplace();
  return format;
}

WeightFormat int8BySample(const Layer& layer) {
  return SampleInt8{std::get<StaticInt8>(staticInt8(layer)).weight};
}

TEST(Guesses, ReachEveryOpBetweenTheLayers) {
  const Module original = convModel("return self.conv(torch.celu(torch.avg_pool2d(self.conv(x), 2), 0.5))");
  const Module model = converted(original, guessedInt8);
  EXPECT_EQ(mainOps(forwardOf(model)),
            "Qconv2d Qavg_pool2d Qtry_table celu Qmend_samples Qconv2d Qrestore_layout");
  const at::Tensor x = images().mul(100), want = run(original, x);
  EXPECT_LT(run(model, x).sub(want).norm().item<double>(), 0.05 * want.norm().item<double>());
}

TEST(Guesses, AreAbsentWhereEachSampleGetsItsOwnScale) {
  const GraphPtr graph =
      forwardOf(converted(convModel("return self.conv(self.conv(x).relu())"), int8BySample));
  EXPECT_EQ(mainOps(graph), "Qconv2d Qconv2d Qrestore_layout");
  for (const Node* conv : nodesOf(graph, "jitquant::conv2d"))
    EXPECT_TRUE(numberArgument(conv, "x_scale") == 0.0 && isOmitted(conv, "scale"));
}

}  // namespace
}  // namespace jitquant::passes
