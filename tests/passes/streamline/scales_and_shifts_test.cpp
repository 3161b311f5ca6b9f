#include <ATen/ops/tensor.h>

#include "passes/pipeline.h"
#include "passes/records/op_table.h"
#include "passes/streamline/passes.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

// Folds a frozen model with this body, checks its result for each shape of input, and returns its graph.
GraphPtr withScalesFolded(const std::string& body, const std::vector<std::vector<int64_t>>& shapes,
                          const Settings& settings = {}) {
  Module original = moduleWith({{"w", {4, 4, 3, 3}}, {"half", {4, 2, 3, 3}}, {"m", {4, 4}}, {"b", {4}}});
  original.register_buffer("g", at::tensor({1.5F, -2.F, 0.F, 0.5F}));
  original.register_buffer("uneven", at::tensor({1.F, 1e-6F, 2.F, 3.F}));
  original.define(forwardWith("g, b = self.g.view(4, 1, 1), self.b.view(4, 1, 1)\n" + body));
  const Module model = fuseConvBn(original);
  for (Node* node : allNodes(model)) {
    if (hasWeights(node)) node->s_(key::layerObserver(), "layer");
  }
  foldScalesAndShifts(model, {{"layer", {"", settings}}});
  for (const auto& shape : shapes) {
    const at::Tensor x = randn(shape);
    EXPECT_TRUE(areAlike(run(model, x).nan_to_num(0, 9, -9), run(original, x).nan_to_num(0, 9, -9))) << body;
  }
  return forwardOf(model);
}

// All sizes are equal, so a constant broadcasts along any dimension.
std::string afterConv(const std::string& result) {
  return ops(
      withScalesFolded("y = torch.conv2d(x, self.w, self.b, 1, 1)\n" + result, {{4, 4, 4, 4}, {4, 4, 4}}));
}

std::string afterLinear(const std::string& result) {
  return ops(withScalesFolded("y = torch.linear(x, self.m)\n" + result, {{4, 4, 4}, {4, 4}, {4}}));
}

TEST(FoldScalesAndShifts, TakesEachKindOfArithmetic) {
  for (const std::string result :
       {"y * g + b", "b - g * y", "(y - b) / (g.abs() + 1).sqrt()", "2 - y / 3", "-y", "y * self.g[0]",
        "torch.add(y, b, alpha=3)", "torch.sub(b, y, alpha=3)", "torch.rsub(y, b, alpha=2)",
        "torch.rsub(b, y, alpha=2)", "y * g.long()", "y.div(2, rounding_mode=None)"})
    EXPECT_EQ(afterConv("return " + result), "conv2d") << result;
  EXPECT_EQ(afterLinear("return (y * self.g + self.b).relu() * 2"), "linear relu mul");
}

TEST(FoldScalesAndShifts, LeavesWhatIsNoMapOfChannels) {
  EXPECT_EQ(afterConv("return y * self.g"), "conv2d mul");
  EXPECT_EQ(afterConv("return y * g.view(4, 1, 1, 1)"), "conv2d mul");
  EXPECT_EQ(afterConv("return y * g.view(1, 1, 4, 1, 1)"), "conv2d mul");
  EXPECT_EQ(afterConv("return y * g.double()"), "conv2d mul");
  EXPECT_EQ(afterConv("return y * x.mean()"), "conv2d mean mul");
  EXPECT_EQ(afterConv("return (y * 0 + 5).div(2, rounding_mode='floor')"), "conv2d div");
  EXPECT_EQ(afterConv("return g / (y * 0 + 2)"), "conv2d div");
  EXPECT_EQ(afterLinear("return y * self.g.view(4, 1)"), "linear mul");
  EXPECT_EQ(ops(withScalesFolded("return torch.linear(x, self.m[:1]) * self.g", {{3, 4}})), "linear mul");
}

TEST(FoldScalesAndShifts, StopsAtASecondReaderABranchOrAnInfinity) {
  EXPECT_EQ(afterConv("return y * g + y"), "conv2d mul add");
  EXPECT_EQ(afterConv("z = y * g\nreturn (z + b) * z"), "conv2d add mul");
  EXPECT_EQ(afterConv("return y * g if x.size(0) > 1 else x"), "conv2d size gt mul");
  EXPECT_EQ(afterConv("return (y + b) / g"), "conv2d div");
}

TEST(FoldScalesAndShifts, FollowsTheChannelsThroughPermutations) {
  const auto afterMoving = [](const std::string& result) {
    return ops(withScalesFolded("y = torch.linear(x, self.m)\nreturn " + result, {{4, 4, 4, 4}}));
  };
  EXPECT_EQ(afterMoving("y.permute(0, 3, 1, 2).mul_(g.view(1, 4, 1, 1))"), "linear permute");
  EXPECT_EQ(afterMoving("y.permute(0, 3, 1, 2) * self.g"), "linear permute mul");
  EXPECT_EQ(afterMoving("y.transpose(-3, -1) * g"), "linear transpose");
  EXPECT_EQ(afterMoving("y.permute(0, 1, 3, 2).transpose(1, 2) * g"), "linear permute transpose");
  // Without the rank, the transpose may move the channels.
  EXPECT_EQ(afterMoving("y.transpose(1, 2) * self.g"), "linear transpose mul");
}

TEST(FoldScalesAndShifts, AddsTheDimensionsThatBroadcastingWould) {
  EXPECT_EQ(afterConv("return y * g[None]"), "dim lt unsqueeze conv2d");
  EXPECT_EQ(afterConv("return torch.conv2d(y.relu(), self.w * 2) * g[None]"),
            "dim lt unsqueeze conv2d relu conv2d");
  EXPECT_EQ(afterConv("return torch.conv2d(y, self.w * 2, None, 1, 1) * g[None] + y"),
            "conv2d dim lt unsqueeze conv2d add");
  EXPECT_EQ(afterLinear("return y * self.g.view(1, 1, 4)"), "dim lt unsqueeze dim lt unsqueeze linear");
}

TEST(FoldScalesAndShifts, NeedsNoBranchWhereTheRankIsKnown) {
  EXPECT_EQ(afterConv("return torch.conv2d(torch.max_pool2d(y * g[None] + x, 1), self.w * 2) * g[None]"),
            "dim lt unsqueeze conv2d add max_pool2d conv2d");
  EXPECT_EQ(ops(withScalesFolded("return torch.conv2d(x.view(-1, 4, 5, 5), self.w) * g[None]", {{4, 5, 5}})),
            "view conv2d");
}

TEST(FoldScalesAndShifts, GivesGroupsOfATransposedConvolutionOneGain) {
  const auto afterTransposed = [](const std::string& arguments, const std::string& rest) {
    return ops(
        withScalesFolded("return torch.conv_transpose2d(x, " + arguments + ")" + rest, {{2, 4, 3, 3}}));
  };
  EXPECT_EQ(afterTransposed("self.w", " * g + b"), "conv_transpose2d");
  EXPECT_EQ(afterTransposed("self.half, groups=2", " * 3 + b"), "conv_transpose2d");
  EXPECT_EQ(afterTransposed("self.half, groups=2", " * g"), "conv_transpose2d mul");
}

TEST(FoldScalesAndShifts, StoresNoWeightTwice) {
  EXPECT_EQ(afterLinear("return torch.linear(y * 2, self.m) * 3"), "linear mul linear mul");
  EXPECT_EQ(afterLinear("return torch.linear(y, self.m) * 3"), "linear linear mul");
  const GraphPtr graph =
      withScalesFolded("return torch.linear(torch.linear(x, self.m) * 3, self.m) * 3", {{2, 4}});
  const auto layers = nodesOf(graph, "aten::linear");
  EXPECT_EQ(ops(graph), "linear linear");
  EXPECT_EQ(identityOf(tensorArgument(layers.at(0), "weight")),
            identityOf(tensorArgument(layers.at(1), "weight")));
}

TEST(FoldScalesAndShifts, TakesLargeShiftsIntoTheBias) {
  EXPECT_EQ(afterLinear("return y * 2 + 100"), "linear");
  EXPECT_EQ(afterLinear("return (y + 1) * 100"), "linear");
}

TEST(FoldScalesAndShifts, LeavesWhatWouldCostPrecision) {
  EXPECT_EQ(afterLinear("return y * self.uneven"), "linear mul");
  EXPECT_EQ(afterLinear("return y * self.uneven + x"), "linear add");
  EXPECT_EQ(afterLinear("return y * 1e-5"), "linear mul");
  EXPECT_EQ(afterLinear("return y * 1e6"), "linear mul");
  EXPECT_EQ(afterLinear("return (y * 1000).abs().log1p()"), "linear mul abs log1p");
  EXPECT_EQ(ops(withScalesFolded("return torch.linear(x, self.m) * self.g", {}, {.weightObserver = 1})),
            "linear mul");
}

}  // namespace
}  // namespace jitquant::passes
