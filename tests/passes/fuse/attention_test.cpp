#include "passes/fuse/passes.h"
#include "passes/fuse/written_attention.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

void fuseInt8Attention(const GraphPtr& graph) { fuseAttention(graph, /*allowsInt8=*/true); }
void fuseFloatAttention(const GraphPtr& graph) { fuseAttention(graph, /*allowsInt8=*/false); }

const std::string kHeads =
    "q, k = self.heads(torch.linear(x, self.a)), self.heads(torch.linear(x, self.b))\n";

GraphPtr attentionOver(const std::string& scores) {
  return forwardOf(frozenDense("s = x @ x.mT\nreturn (" + scores + ").softmax(-1) @ x"));
}

TEST(MatchWrittenAttention, ReadsTheScaleAndTheMasks) {
  const GraphPtr graph = attentionOver("(s * 3 / 2 + x[0]).masked_fill(x > 0, float('-inf'))");
  const WrittenAttention attention = matchWrittenAttention(firstOf(graph, "aten::softmax")).value();
  EXPECT_EQ(attention.scale, 1.5);
  EXPECT_EQ(attention.transposedKey, firstOf(graph, "aten::mT")->output());
  EXPECT_EQ(attention.nodes.size(), 7);
  EXPECT_EQ(c10::fmap(attention.masks, [](const Mask& mask) { return mask.fill; }),
            (std::vector<std::optional<double>>{std::nullopt, -INFINITY}));
}

TEST(MatchWrittenAttention, RefusesScoresThatTheOperatorCannotCompute) {
  for (const char* scores : {"s.tanh()", "(s + x) * 2", "s.masked_fill(x > 0, -1.)"})
    EXPECT_FALSE(matchWrittenAttention(firstOf(attentionOver(scores), "aten::softmax"))) << scores;
}

TEST(FuseAttention, TakesAChainWhoseProbabilitiesHaveNoOtherUser) {
  const std::string chain = R"(
  q, k = self.heads(torch.linear(x, self.a)), self.heads(torch.linear(x, self.b))
  p = (q.matmul(k.transpose(2, 3)) / 2).masked_fill(torch.arange(5) > 2, -1e9).softmax(-1)
)";
  const GraphPtr graph = after(fuseInt8Attention, chain + "  return p.matmul(k)");
  EXPECT_EQ(count(graph, "jitquant::attention"), 1);
  EXPECT_EQ(count(graph, "aten::softmax"), 0);
  EXPECT_EQ(count(after(fuseInt8Attention, chain + "  return p.matmul(k) + p.sum()"), "jitquant::attention"),
            0);
}

TEST(FuseAttention, TakesTheOperatorOnlyAfterQuantizedLayers) {
  const std::string body =
      kHeads + inBranch("torch.scaled_dot_product_attention(q, k, k)") + "return y.contiguous()";
  const auto allowsInt8 = [&](void (*pass)(const GraphPtr&)) {
    const GraphPtr graph = after(pass, body);
    return numberArgument(firstOf(graph, "jitquant::attention"), "allow_int8");
  };
  EXPECT_EQ(allowsInt8(fuseInt8Attention), 1);
  EXPECT_EQ(allowsInt8(fuseFloatAttention), 0);
  EXPECT_EQ(ops(after(fuseInt8Attention, "return torch.scaled_dot_product_attention(x, x, x)")),
            "scaled_dot_product_attention");
}

TEST(FuseAttention, KeepsTheWrittenFormInABranchIfRanksAreUnknown) {
  const GraphPtr graph =
      after(fuseFloatAttention, "q = torch.linear(x, self.a)\nreturn (q @ x.mT).softmax(-1) @ x");
  const Node *fused = firstOf(graph, "jitquant::attention"), *softmax = firstOf(graph, "aten::softmax");
  EXPECT_NE(fused->owningBlock(), softmax->owningBlock());
  EXPECT_EQ(fused->owningBlock()->owningNode(), softmax->owningBlock()->owningNode());
}

TEST(FuseHeadViews, SplitsAndMergesHeadsThatOnlyAttentionAndALayerRead) {
  const auto opsFor = [](const std::string& result) {
    const Lowering lowering(Stage::Fused, denseModel(R"(
y = torch.linear(x, self.c)
q, k = self.heads(y[..., 0:8]), self.heads(y[..., 8:16])
z = torch.scaled_dot_product_attention(q, k, k).transpose(1, 2).reshape(2, 5, 8)
return )" + result),
                            fp16);
    Node* attention = firstOf(lowering.graph, "aten::scaled_dot_product_attention");
    replaceWithCall(attention, jq::attention, Arguments().takeShared(attention, jq::attention));
    return lowering.opsAfter(fuseHeadViews, tokens());
  };
  const std::string start = "Qlinear_fp16 Qsplit_heads slice reshape transpose Qattention ";
  EXPECT_EQ(opsFor("torch.linear(z, self.a)"), start + "Qmerge_heads Qlinear_fp16");
  EXPECT_EQ(opsFor("z.softmax(-1)"), start + "transpose reshape softmax");
}

}  // namespace
}  // namespace jitquant::passes
