#include "passes/selection/patterns.h"

#include "passes/selection/tables.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

// Each pattern as its ops with "+" between them.
std::string patternsOf(const GraphPtr& graph, bool isTrained = false) {
  return spaced(c10::fmap(matchPatterns(graph, isTrained), [](const Pattern& pattern) {
    const std::vector<Node*> parts{pattern.head, pattern.activation, pattern.gains,
                                   pattern.residual ? pattern.residual->user : nullptr, pattern.clamp};
    std::string text;
    for (const Node* node : pattern.table.empty() ? parts : pattern.table) {
      if (node != nullptr) text += (text.empty() ? "" : "+") + std::string(node->kind().toUnqualString());
    }
    return text;
  }));
}

std::string patternsOf(const std::string& body, const Chooser& choose = staticInt8) {
  return patternsOf(Lowering(Stage::Chosen, convModel(body), choose).graph);
}

TEST(MatchPatterns, ExtendsALayerByItsScheme) {
  const std::string body = "return (torch.gelu(torch.linear(x, self.square)) + x).relu()";
  EXPECT_EQ(patternsOf(body), "linear+gelu+add+relu");
  EXPECT_EQ(patternsOf(body, dynamicInt8), "linear+gelu+add relu");
  EXPECT_EQ(patternsOf(body, fp16), "linear+gelu+add relu");
  EXPECT_EQ(patternsOf(body, keepFloat), "gelu add+relu");
  EXPECT_EQ(patternsOf("return torch.conv2d(x, self.point).relu() + x", dynamicInt8), "conv2d+relu add");
}

TEST(MatchPatterns, StopsAtAnotherUserABranchOrAWrite) {
  EXPECT_EQ(patternsOf("y = self.conv(x)\nreturn y.relu(), y"), "conv2d relu");
  EXPECT_EQ(patternsOf("z = self.conv(x)\n" + inBranch("z.relu()", "self.conv(x).relu()") + "return y"),
            "conv2d relu conv2d+relu");
  EXPECT_EQ(patternsOf("y = self.conv(x)\nx.zero_()\nreturn y + x"), "conv2d add");
}

TEST(MatchPatterns, GivesASumToOneLayerThatKeepsItsBroadcasting) {
  EXPECT_EQ(patternsOf("return self.conv(x) + torch.conv2d(x, self.point)"), "conv2d+add conv2d");
  EXPECT_EQ(patternsOf("return torch.linear(x, self.one) + x"), "linear add");
  EXPECT_EQ(patternsOf("return x + torch.linear(x, self.one)"), "linear+add");
}

TEST(MatchPatterns, FindsFollowersTablesAndPieces) {
  EXPECT_EQ(patternsOf("return torch.group_norm(x, 2).tanh().relu()"), "group_norm+tanh+relu");
  EXPECT_EQ(patternsOf("return x * (x + 3).clamp(0, 6)"), "add+clamp+mul");
  EXPECT_EQ(patternsOf("a, b = x.chunk(2)\nreturn torch.cat([b, a]).sin()"), "chunk chunk cat");
}

TEST(MatchPatterns, KeepsATrainedUseOutside) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %w : Tensor):
  %one : int = prim::Constant[value=1]()
  %a : Tensor = aten::linear[scheme="static"](%x, %w, %w)
  %b : Tensor = aten::add[scale1=0.5, zero_point1=3](%x, %a, %one)
  return (%b))");
  EXPECT_EQ(patternsOf(graph), "linear+add");
  EXPECT_EQ(patternsOf(graph, /*isTrained=*/true), "linear add");
  EXPECT_EQ(c10::fmap(matchPatterns(graph).at(0).operands(), usedValue), std::vector(2, named(graph, "x")));
}

const char* const kElementwise = R"(
graph(%x : Tensor, %other : Tensor):
  %a : Tensor = aten::relu(%x)
  %b : Tensor = aten::mul(%a, %x)
  %c : Tensor = aten::mul(%b, %other)
  %d : Tensor = aten::div(%other, %other)
  return (%c, %d))";

TEST(TableFrom, TakesWhatReadsOneTensor) {
  const GraphPtr graph = parse(kElementwise);
  Node *relu = firstOf(graph, "aten::relu"), *mul = firstOf(graph, "aten::mul");
  EXPECT_EQ(tableFrom(relu, {}), (std::vector{relu, mul}));
  EXPECT_TRUE(tableFrom(relu, {mul}).empty() && tableFrom(mul, {}).empty());
}

TEST(ComputeTable, RoundsTheResultOfEachLevelIfAllAreFinite) {
  const GraphPtr graph = parse(kElementwise);
  const at::Tensor table =
      computeTable(tableFrom(firstOf(graph, "aten::relu"), {}), {1, 100}, {1, 5}).value();
  EXPECT_EQ(table.numel(), 256);
  for (const auto& [level, entry] : std::map<int, int>{{0, 5}, {103, 14}, {115, 230}, {116, 255}})
    EXPECT_EQ(table[level].item<int>(), entry);
  EXPECT_EQ(largestStep(table), 15 * 15 - 14 * 14);
  EXPECT_FALSE(computeTable({firstOf(graph, "aten::div")}, {1, 100}, {1, 5}));
}

}  // namespace
}  // namespace jitquant::passes
