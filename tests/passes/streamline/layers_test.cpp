#include "passes/canonicalize/passes.h"
#include "passes/streamline/passes.h"
#include "passes/streamline/stored_linears.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

TEST(FoldWeightSplits, LeavesConstantPieces) {
  const GraphPtr graph = after(foldWeightSplits, R"(
  width = x.size(-1)
  p, q = self.c.split([width, width * 2])
  return torch.cat([torch.linear(x, p), torch.linear(x, q)], -1))");
  simplify(graph);
  EXPECT_EQ(ops(graph), "linear linear cat");
}

TEST(FoldWeightSplits, LeavesASplitByAnotherSize) {
  const GraphPtr graph =
      after(foldWeightSplits, "n = x.size(1)\np, q = self.c.split([n, 24 - n])\nreturn torch.linear(x, p)");
  simplify(graph);
  EXPECT_FALSE(tensorArgument(firstOf(graph, "aten::linear"), "weight"));
}

TEST(StoredLinears, AreQuantizedAndHaveConstantRows) {
  const Module model = frozenDense(
      "return torch.linear(x, self.a), torch.linear(x, self.b), torch.linear(x, x), torch.linear(x, self.a, "
      "x)");
  const auto nodes = nodesOf(forwardOf(model), "aten::linear");
  nodes.at(0)->i_(key::staysFloat(), 1);
  const auto layers = storedLinears(model);
  ASSERT_EQ(layers.size(), 1);
  EXPECT_EQ(layers.front().node, nodes.at(1));
}

TEST(SplitOverlappingLayers, CutsAtTheRowsThatOthersUse) {
  const GraphPtr graph = after(splitOverlappingLayers,
                               "  return torch.linear(torch.linear(x, self.c[8:16]), self.c, self.bias3)");
  EXPECT_EQ(ops(graph), "linear linear linear linear cat");
}

TEST(SplitOverlappingLayers, LeavesLayersThatShareAllRowsOrNone) {
  EXPECT_EQ(
      ops(after(splitOverlappingLayers,
                "return torch.linear(torch.linear(torch.linear(x, self.c[:8]), self.c[:8]), self.c[8:])")),
      "linear linear linear");
}

TEST(MergeSiblingLayers, MergesOnlyWhereSlicesCannotBeSeen) {
  const auto merge = [](const Module& model) { mergeSiblingLayers(model, {{"layer", {}}}); };
  const std::string siblings = "  q, k = torch.linear(x, self.a, self.bias), torch.linear(x, self.b)\n";
  EXPECT_EQ(ops(after(merge, siblings + "  return q.matmul(k.transpose(1, 2))")),
            "linear slice slice transpose matmul");
  EXPECT_EQ(count(after(merge, siblings + "  return q if bool(k.sum() != 0) else k"), "aten::linear"), 2);
}

TEST(MergeSiblingLayers, NeedsEqualSettingsAndOneBlock) {
  const auto layersLeft = [](const Settings& first, const Settings& second, const std::string& key) {
    const auto merge = [&](const Module& model) {
      firstOf(forwardOf(model), "aten::linear")->s_(key::layerObserver(), "first");
      mergeSiblingLayers(model, {{"first", {"", first}}, {"layer", {"", second}}});
    };
    return count(after(merge, "q = torch.linear(x, self.a)\n" + key + "return q.matmul(y.transpose(1, 2))"),
                 "aten::linear");
  };
  const std::string beside = "y = torch.linear(x, self.b)\n";
  EXPECT_EQ(layersLeft({}, {}, beside), 1);
  EXPECT_EQ(layersLeft({}, {.isFp16 = true}, beside), 2);
  EXPECT_EQ(layersLeft({.weightObserver = 1}, {.weightObserver = 1}, beside), 2);
  EXPECT_EQ(layersLeft({}, {}, inBranch("torch.linear(x, self.b)")), 2);
}

}  // namespace
}  // namespace jitquant::passes
