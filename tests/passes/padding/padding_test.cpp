#include "passes/fuse/passes.h"
#include "passes/padding/passes.h"
#include "passes/padding/shapes.h"
#include "passes/streamline/passes.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

// The samples of tokens() have 2 and 4 real tokens, in `keep`. The body reads `y`, their attention.
GraphPtr afterSkipping(const std::string& body, const std::string& heads = "x.size(0), x.size(1), 2, 4") {
  const auto pass = [](const GraphPtr& graph) {
    removeIdleOps(graph);
    relaxLayouts(graph);
    fuseAttention(graph, /*allowsInt8=*/false);
    skipPadding(graph);
  };
  return after(pass, R"(
keep = torch.arange(x.size(1)) < 2 + 2 * torch.arange(x.size(0)).unsqueeze(1)
h = torch.linear(x, self.a).reshape()" +
                         heads + R"().transpose(1, 2)
h = torch.scaled_dot_product_attention(h, h, h, keep[:, None, None])
y = torch.linear(h.transpose(1, 2).flatten(2), self.b)
)" + body);
}

bool skips(const GraphPtr& graph) { return count(graph, "jitquant::find_tokens") == 1; }

TEST(SkipPadding, PacksFromTheFirstLayerToTheReader) {
  const GraphPtr graph = afterSkipping("return (y * keep.unsqueeze(2)).sum(1)");
  Node *pack = firstOf(graph, "jitquant::pack_tokens"), *unpack = firstOf(graph, "jitquant::unpack_tokens");
  EXPECT_EQ(nodesOf(graph, "aten::linear").front()->input(0), pack->output());
  EXPECT_EQ(argument(unpack, "x"), nodesOf(graph, "aten::linear").back()->output());
  EXPECT_EQ(argument(firstOf(graph, "jitquant::attention"), "kept"), argument(pack, "kept"));
  const Node* search = firstOf(graph, "jitquant::find_tokens");
  EXPECT_EQ(listLength(argument(search, "weights")), 1);
  EXPECT_EQ(listLength(argument(search, "masks")), 1);
}

TEST(SkipPadding, UnpacksOnlyTheFirstTokensUnlessStridesShow) {
  const auto limitFor = [](const std::string& body) {
    return numberArgument(firstOf(afterSkipping(body), "jitquant::unpack_tokens"), "limit");
  };
  EXPECT_EQ(limitFor("return torch.linear(y[:, 1:3], self.a)"), 3);
  EXPECT_EQ(limitFor("return y[:, 1:3]"), std::nullopt);
}

TEST(SkipPadding, FollowsBranchesThatItsPremisesDecide) {
  EXPECT_TRUE(skips(
      afterSkipping("z = y.relu() if y.dim() == 3 else y.flip(1)\nreturn torch.linear(z, self.a)[:, 0]")));
  EXPECT_FALSE(skips(
      afterSkipping("z = y.relu() if y.size(1) > 3 else y.flip(1)\nreturn torch.linear(z, self.a)[:, 0]")));
}

TEST(SkipPadding, GivesOtherOpsTheSizesOfThePaddedBatch) {
  EXPECT_TRUE(skips(afterSkipping("return y[:, 0] * y.size(0) + y.reshape(-1, 4).size(0) + y.numel()")));
}

TEST(SkipPadding, TestsSizesThatComeFromOtherTensors) {
  EXPECT_TRUE(skips(afterSkipping("return y[:, 0]", "keep.size(0), keep.size(1), 2, 4")));
}

TEST(SkipPadding, LeavesAGraphThatMayReadEveryToken) {
  for (const char* result : {"y", "y.sum(1)", "y[0]", "y[:, 0] + y.mean(1)", "y.cumsum(1)[:, 1]",
                             "(y * keep.unsqueeze(2) + y).sum(1)", "y.transpose(1, 2).softmax(-1)[:, :, 0]"})
    EXPECT_FALSE(skips(afterSkipping(std::string("return ") + result))) << result;
}

TEST(ReshapedShape, KeepsEachElementWithItsSampleAndToken) {
  const Size heads{2, /*hasBatch=*/true}, rows{1, true, true};
  const TokenShape shape{kTokenCount, kBatchSize, {8}};
  EXPECT_EQ(reshapedShape(shape, {kTokenCount, heads, std::nullopt}, true),
            (TokenShape{kTokenCount, heads, {4}}));
  EXPECT_EQ(reshapedShape(shape, {std::nullopt, Size{8}}, true), (TokenShape{rows, {8}}));
  EXPECT_FALSE(reshapedShape(shape, {std::nullopt, Size{8}}, false));
  EXPECT_FALSE(reshapedShape(shape, {kBatchSize, kTokenCount, Size{8}}, true));
  EXPECT_FALSE(reshapedShape(shape, {kTokenCount, Size{2}, kBatchSize, Size{4}}, true));
  EXPECT_FALSE(reshapedShape(shape, {Size{5}, kBatchSize, Size{8}}, true));
}

}  // namespace
}  // namespace jitquant::passes
