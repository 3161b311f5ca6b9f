#include "passes/selection/int8_values.h"

#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

// The ops whose results are uint8, in order.
std::string int8Results(const std::string& body) {
  const GraphPtr graph = Lowering(Stage::Chosen, convModel(body)).graph;
  const Int8Values values = findInt8Values(matchPatterns(graph));
  std::vector<std::string> names;
  for (Node* node : allNodes(graph)) {
    if (!node->outputs().empty() && values.contains(node->output(0)))
      names.emplace_back(node->kind().toUnqualString());
  }
  return spaced(names);
}

TEST(FindInt8Values, RunsFromLayerToLayer) {
  EXPECT_EQ(int8Results("return self.conv(torch.max_pool2d(self.conv(x).relu(), 1))"), "relu max_pool2d");
  EXPECT_EQ(int8Results("y = self.conv(x)\nreturn self.conv(y), y.size(0)"), "conv2d");
  EXPECT_EQ(int8Results("return torch.avg_pool2d(self.conv(x), 2)"), "conv2d");
  EXPECT_EQ(int8Results("return self.conv(torch.cat([self.conv(x), x]))"), "conv2d cat");
}

TEST(FindInt8Values, NeverRoundsForAFloatReader) {
  EXPECT_EQ(int8Results("return torch.max_pool2d(self.conv(x), 1)"), "");
  EXPECT_EQ(int8Results("y = self.conv(x)\nreturn self.conv(y), y.sin()"), "");
  EXPECT_EQ(int8Results("return self.conv(self.conv(x) - x)"), "");
  EXPECT_EQ(int8Results(inBranch("self.conv(x)") + "return self.conv(y)"), "");
}

TEST(FindInt8Values, LeavesWhatItsReaderWouldMagnify) {
  EXPECT_EQ(int8Results("return self.conv(self.conv(x) * 2)"), "conv2d mul");
  EXPECT_EQ(int8Results("return self.conv(self.conv(x) * 8)"), "");
}

// The parameters of a value that two layers read, one of them through a view and with this scale.
std::optional<QParams> paramsOfShared(double scale, bool isTrained) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %w : Tensor):
  %y : Tensor = aten::linear[scheme="static", scale0=1., zero_point0=0](%x, %w, %w)
  %a : Tensor = aten::linear[scheme="static", scale0=1., zero_point0=0](%y, %w, %w)
  %view : Tensor = aten::t(%y)
  %b : Tensor = aten::linear[scheme="static"](%view, %w, %w)
  return (%a, %b))");
  setParams({named(graph, "b")->node(), 0}, {scale, 0});
  const Int8Values values = findInt8Values(matchPatterns(graph, isTrained), isTrained);
  const auto entry = values.find(named(graph, "y"));
  return entry == values.end() ? std::nullopt : std::optional(entry->second);
}

TEST(FindInt8Values, SharesParametersThatCostAtMostOneBit) {
  EXPECT_EQ(paramsOfShared(2, false), (QParams{2, 0}));
  EXPECT_EQ(paramsOfShared(3, false), std::nullopt);
}

TEST(FindInt8Values, SharesOnlyEqualParametersAfterTraining) {
  EXPECT_EQ(paramsOfShared(1, true), (QParams{1, 0}));
  EXPECT_EQ(paramsOfShared(2, true), std::nullopt);
}

}  // namespace
}  // namespace jitquant::passes
