#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

std::string headsOf(const Selection& selection) {
  return spaced(c10::fmap(selection.patterns, [](const Pattern& pattern) {
    return std::string(pattern.head->kind().toUnqualString());
  }));
}

std::string selected(const std::string& body) {
  const Lowering lowering(Stage::Packed, convModel(body));
  const std::string before = lowering.graph->toString();
  const Selection selection = selectOperators(lowering.graph, /*isTrained=*/false);
  EXPECT_EQ(lowering.graph->toString(), before);
  return headsOf(selection);
}

TEST(SelectOperators, KeepsOnlyPatternsThatRunInInt8) {
  EXPECT_EQ(selected("return self.conv(torch.max_pool2d(self.conv(x), 1).exp().neg().exp())"),
            "conv2d max_pool2d exp conv2d");
  EXPECT_EQ(selected("return torch.max_pool2d(self.conv(x), 1).exp()"), "conv2d");
  EXPECT_EQ(selected("return torch.avg_pool2d(x + x.sin(), 2)"), "");
}

TEST(SelectOperators, TakesANormInFloatOnlyAfterAStaticLayer) {
  EXPECT_EQ(selected("return torch.group_norm(self.conv(x), 2)"), "conv2d group_norm");
  EXPECT_EQ(selected("return torch.group_norm(x, 2)"), "");
}

TEST(SelectOperators, RoundsEveryTrainedUse) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %y : Tensor, %w : Tensor):
  %one : int = prim::Constant[value=1]()
  %sum : Tensor = aten::add[scale0=0.5, zero_point0=3, scale1=0.25, zero_point1=0](%x, %y, %one)
  %out : Tensor = aten::linear[scheme="static", scale0=0.5, zero_point0=9](%sum, %w, %w)
  return (%out))");
  const Selection calibrated = selectOperators(graph, false), trained = selectOperators(graph, true);
  EXPECT_EQ(headsOf(calibrated), "linear");
  EXPECT_TRUE(calibrated.trainedUses.empty() && calibrated.int8Values.empty());
  EXPECT_EQ(headsOf(trained), "add linear");
  EXPECT_EQ(trained.trainedUses.size(), 2);
  EXPECT_EQ(trained.int8Values.at(named(graph, "sum")), (QParams{0.5, 9}));
}

// The steps that would be inserted.
std::string layoutSteps(const GraphPtr& graph, bool isTrained = false) {
  std::vector<std::string> names;
  for (const LayoutStep& step : planLayouts(graph, matchPatterns(graph, isTrained))) {
    if (step.before != nullptr) names.emplace_back(step.op.toUnqualString());
  }
  return spaced(names);
}

std::string layoutSteps(const std::string& body) {
  return layoutSteps(Lowering(Stage::Chosen, convModel(body)).graph);
}

TEST(PlanLayouts, RestoresOnceWhereStridesCanBeSeen) {
  const std::string once = "dim_order memory_format_order restore_layout";
  EXPECT_EQ(layoutSteps("return self.conv(self.conv(x).relu())"), once);
  EXPECT_EQ(layoutSteps("return self.conv(x).stride(0)"), once);
  EXPECT_EQ(layoutSteps(inBranch("self.conv(x)") + "return y.sum()"), once);
  EXPECT_EQ(layoutSteps("return torch.conv2d(x, self.w.contiguous(memory_format=2))"),
            "Constant restore_layout");
}

TEST(PlanLayouts, PlansNothingWhereStridesAreFloatsOrHidden) {
  EXPECT_EQ(layoutSteps("return torch.linear(x, self.square).relu()"), "");
  EXPECT_EQ(layoutSteps("return torch.linear(self.conv(x).flatten(1), self.m)"), "");
  EXPECT_EQ(layoutSteps("return self.conv(x).size(0)"), "");
}

TEST(PlanLayouts, AsksForALayersResultOnlyIfTrainingKeptItApart) {
  const GraphPtr graph =
      Lowering(Stage::Chosen, convModel("return torch.linear(x, self.square) + self.conv(x)")).graph;
  for (const size_t side : {0, 1}) setParams({firstOf(graph, "aten::add"), side}, kFixedParams);
  EXPECT_EQ(layoutSteps(graph),
            "dim_order memory_format_order Constant significant_order merge_orders restore_layout");
  EXPECT_EQ(layoutSteps(graph, /*isTrained=*/true),
            "dim_order memory_format_order dim_order merge_orders restore_layout");
}

}  // namespace
}  // namespace jitquant::passes
