#include "passes/canonicalize/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

using Pass = std::function<void(const Module&, const GraphPtr&)>;

// Runs `pass` on forward(x), checks that the result is unchanged, and returns the ops that are left.
std::string opsAfter(const Pass& pass, const Module& original, const at::Tensor& x) {
  const Module model = privateCopy(original);
  const GraphPtr graph = forwardOf(model);
  simplify(graph);
  const at::Tensor want = run(graph, {model._ivalue(), x.clone()});
  pass(model, graph);
  simplify(graph);
  EXPECT_TRUE(areClose(run(graph, {model._ivalue(), x.clone()}), want));
  return ops(graph);
}

std::string convOpsAfter(const Pass& pass, const std::string& body) {
  Module model = moduleWith({{"w", {4, 4, 2, 3}}, {"b", {4}}, {"gamma", {4}}, {"mean", {4}}});
  model.register_buffer("var", randn({4}).abs().add(0.5));
  model.define("def forward(self, x):\n" + body + "\n");
  return opsAfter(pass, model, randn({2, 4, 6, 7}));
}

std::string denseOpsAfter(const Pass& pass, const std::string& body) {
  return opsAfter(pass, moduleWith({{"w", {4, 4}}, {"b", {4}}}, "def forward(self, x):\n" + body + "\n"),
                  randn({4, 4}));
}

TEST(CanonicalizeConv, RewritesTheTracedFormInsideABranch) {
  const Module model = moduleWith({{"w", {6, 4, 3, 3}}});
  const GraphPtr graph = parse(model, R"(
graph(%self, %x : Tensor, %flag : bool):
  %none : NoneType = prim::Constant()
  %no : bool = prim::Constant[value=0]()
  %groups : int = prim::Constant[value=1]()
  %zeros : int[] = prim::Constant[value=[0, 0]]()
  %ones : int[] = prim::Constant[value=[1, 1]]()
  %stride : int[] = prim::Constant[value=[2, 1]]()
  %w : Tensor = prim::GetAttr[name="w"](%self)
  %out : Tensor = prim::If(%flag)
    block0():
      %y : Tensor = aten::_convolution(%x, %w, %none, %stride, %ones, %ones, %no, %zeros, %groups, %no, %no, %no, %no)
      -> (%y)
    block1():
      -> (%x)
  return (%out))");
  const std::vector<IValue> inputs{model._ivalue(), randn({1, 4, 7, 5}), true};
  const at::Tensor want = run(graph, inputs);
  canonicalizeConv(model, graph);
  EXPECT_EQ(ops(graph), "conv2d");
  EXPECT_TRUE(areClose(run(graph, inputs), want));
}

TEST(CanonicalizeConv, RewritesTransposedAndNamedPadding) {
  EXPECT_EQ(
      convOpsAfter(canonicalizeConv,
                   "  return torch.convolution(x, self.w, self.b, [2, 2], [1, 0], [1, 2], True, [1, 0], 1)"),
      "conv_transpose2d");
  EXPECT_EQ(convOpsAfter(canonicalizeConv, "  return torch.conv2d(x, self.w, None, [1, 1], 'same')"),
            "pad conv2d");
  EXPECT_EQ(convOpsAfter(canonicalizeConv, "  return torch.conv2d(x, self.w, None, [1, 1], 'same', [2, 1])"),
            "conv2d");
}

TEST(CanonicalizeConv, LeavesAWeightThatIsNotStored) {
  EXPECT_EQ(
      convOpsAfter(canonicalizeConv, "  return torch.convolution(x, x, None, [1], [0], [1], False, [0], 1)"),
      "convolution");
}

TEST(CanonicalizeLinear, RewritesProductsWithAStoredMatrix) {
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return torch.addmm(self.b, x, self.w)"), "t linear");
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return torch.addmm(x, x, self.w)"), "t linear add");
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return x @ self.w + self.b"), "t linear");
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return self.b + torch.linear(x, self.w)"), "linear");
}

TEST(CanonicalizeLinear, RewritesEinsumsAndProductsInsideABranch) {
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return torch.einsum('bi,oi->bo', x, self.w)"), "linear");
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return torch.einsum('bi,io->ob', x, self.w)"), "einsum");
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return x @ self.w + self.b if x.size(0) > 1 else x"),
            "size gt t linear");
}

TEST(CanonicalizeLinear, LeavesOtherProducts) {
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return x @ x"), "matmul");
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return x @ self.b"), "matmul");
  EXPECT_EQ(denseOpsAfter(canonicalizeLinear, "  return torch.addmm(self.b, x, self.w, alpha=2)"), "addmm");
}

TEST(Functionalize, RewritesAResidualBlock) {
  EXPECT_EQ(denseOpsAfter(functionalize, "  y = torch.linear(x, self.w)\n  y += x\n  y.relu_()\n  return y"),
            "linear add relu");
}

TEST(Functionalize, LeavesWritesThatCanBeSeen) {
  EXPECT_EQ(denseOpsAfter(functionalize, "  return x.relu_()"), "relu_");
  EXPECT_EQ(
      denseOpsAfter(functionalize, "  y = torch.linear(x, self.w)\n  v = y.t()\n  y.relu_()\n  return v"),
      "linear t relu_");
  // A functional add would be float64.
  EXPECT_EQ(denseOpsAfter(functionalize, "  y = torch.linear(x, self.w)\n  y += x.double()\n  return y"),
            "linear to add_");
}

TEST(Functionalize, RewritesInsideABranchOnlyWhatItMade) {
  EXPECT_EQ(denseOpsAfter(functionalize, "  return x.neg().relu_() if x.size(0) > 1 else x"),
            "size gt neg relu");
  EXPECT_EQ(denseOpsAfter(functionalize, "  y = x.neg()\n  if x.size(0) > 1:\n    y.relu_()\n  return y"),
            "neg size gt relu_");
}

TEST(HoistRankQueries, AsksTheInputOfTheNearestLayer) {
  const auto askedFor = [](const std::string& tensor) {
    const Module model = denseModel("return x * " + tensor + ".dim()");
    const at::Tensor x = tokens(), want = run(model, x);
    hoistRankQueries(forwardOf(model));
    EXPECT_TRUE(run(model, x).equal(want));
    return firstOf(forwardOf(model), "aten::dim")->input()->node()->kind();
  };
  EXPECT_EQ(askedFor("torch.linear(x.relu(), self.a).clamp(0, 6)"), aten::relu);
  EXPECT_EQ(askedFor("torch.linear(x, self.a).flatten()"), aten::flatten);
}

void hoistAndFold(const Module& model, const GraphPtr& graph) {
  hoistRankQueries(graph);
  foldBatchNorm(model, graph);
}

bool keepsBatchNorm(const std::string& body) {
  return convOpsAfter(hoistAndFold, "  assert x.dim() == 4\n" + body).find("batch_norm") != std::string::npos;
}

TEST(FoldBatchNorm, FoldsWithAndWithoutBiasAndAffine) {
  EXPECT_FALSE(keepsBatchNorm(R"(
  y = torch.conv2d(x, self.w, self.b)
  assert y.dim() == 4
  return torch.batch_norm(y, self.gamma, self.b, self.mean, self.var, False, 0.1, 1e-3, False))"));
  EXPECT_FALSE(
      keepsBatchNorm("  return torch.batch_norm(torch.conv2d(x, self.w), None, None, self.mean, self.var, "
                     "False, 0.1, 1e-3, False)"));
  EXPECT_FALSE(keepsBatchNorm(R"(
  y = torch.conv_transpose2d(x, self.w)
  return torch.batch_norm(y, self.gamma, None, self.mean, self.var, False, 0.1, 1e-3, False))"));
}

TEST(FoldBatchNorm, LeavesBatchStatisticsAndSharedResults) {
  EXPECT_TRUE(keepsBatchNorm(
      "  return torch.batch_norm(torch.conv2d(x, self.w), None, None, None, None, True, 0.1, 1e-3, False)"));
  EXPECT_TRUE(keepsBatchNorm(R"(
  y = torch.conv2d(x, self.w)
  return y + torch.batch_norm(y, None, None, self.mean, self.var, False, 0.1, 1e-3, False))"));
}

TEST(FoldBatchNorm, FoldsInsideABranchButNotAcrossIt) {
  const std::string norm =
      ", None, None, self.mean, self.var, False, 0.1, 1e-3, False) if x.size(0) > 1 else x";
  EXPECT_FALSE(keepsBatchNorm("  return torch.batch_norm(torch.conv2d(x, self.w)" + norm));
  EXPECT_TRUE(keepsBatchNorm("  y = torch.conv2d(x, self.w)\n  return torch.batch_norm(y" + norm));
}

TEST(ExpandFusedTransformers, WritesOutAttention) {
  const auto expand = [](const Module& model) {
    expandFusedTransformers(model, forwardOf(model), staticSettings());
  };
  const GraphPtr graph = after(expand, R"(
  return torch._native_multi_head_attention(x, x, x, 8, 2, self.c, self.bias3, self.a, self.bias,
                                            torch.arange(10).view(2, 5) % 3 == 1, True, True, 1)[0])");
  EXPECT_EQ(count(graph, "aten::_native_multi_head_attention"), 0);
  EXPECT_EQ(count(graph, "aten::linear"), 2);
}

TEST(ExpandFusedTransformers, WritesOutAnEncoderLayerOnlyIfItIsQuantized) {
  const auto layersUnder = [](const SettingsMap& settings) {
    const auto expand = [&](const Module& model) {
      expandFusedTransformers(model, forwardOf(model), settings);
    };
    return count(after(expand, R"(
  v = self.bias
  return torch._transformer_encoder_layer_fwd(x, 8, 2, self.c, self.bias3, self.a, v, True, False, 1e-5,
                                              v, v, v, v, self.b, v, self.a, v))"),
                 "aten::linear");
  };
  EXPECT_EQ(layersUnder(staticSettings()), 4);
  EXPECT_EQ(layersUnder(SettingsMap({{"", std::nullopt}})), 0);
}

}  // namespace
}  // namespace jitquant::passes
