#include <functional>

#include "passes/ir_test.h"
#include "passes/pipeline.h"

namespace jitquant::passes {
namespace {

Module modelWith(const std::string& body) {
  return moduleWith(
      {{"a", {8, 8}}, {"b", {8, 8}}, {"c", {24, 8}}, {"bias", {8}}, {"bias3", {24}}, {"table", {10, 8}}}, R"(
def heads(self, x):
  return x.view(2, 5, 2, 4).transpose(1, 2)
def forward(self, x):
)" + body + "\n");
}

// Runs `pass` on a frozen forward(x) whose linear layers are marked for quantization, checks that its
// result is unchanged, and returns the graph.
GraphPtr after(const std::function<void(const Module&)>& pass, const std::string& body) {
  const Module model = fuseConvBn(modelWith(body));
  const GraphPtr graph = forwardOf(model);
  for (Node* layer : nodesOf(graph, "aten::linear")) layer->s_(key::layerObserver(), "layer");
  const at::Tensor x = randn({2, 5, 8}), want = run(graph, {model._ivalue(), x.clone()});
  pass(model);
  const at::Tensor got = run(graph, {model._ivalue(), x.clone()});
  EXPECT_TRUE(areClose(got, want));
  EXPECT_EQ(got.strides(), want.strides());
  return graph;
}

GraphPtr after(void (*pass)(const GraphPtr&), const std::string& body) {
  return after([&](const Module& model) { pass(forwardOf(model)); }, body);
}

size_t count(const GraphPtr& graph, const std::string& op) { return nodesOf(graph, op).size(); }

// The final graph, with every layer in dynamic int8 and every table in 8 bits.
GraphPtr converted(const std::string& body) {
  Chooser chooser = fixedScales();
  chooser.layers = [choose = chooser.layers](const std::vector<Layer>& layers) {
    std::vector<LayerChoice> choices = choose(layers);
    for (size_t i = 0; i < layers.size(); ++i) {
      choices[i].scheme = Scheme::Dynamic;
      if (layers[i].weight.size(0) == 10) choices[i].weight = layers[i].weight, choices[i].bits = 8;
    }
    return choices;
  };
  Module original = modelWith(body), model = convert(prepare(original, idleObservers()), chooser, false, {});
  const at::Tensor x = randn({2, 5, 8});
  EXPECT_TRUE(areClose(model.forward({x}).toTensor(), original.forward({x}).toTensor(), 0.4));
  return forwardOf(model);
}

TEST(FoldIdentityTests, SeesThroughBranches) {
  const GraphPtr graph = after(simplify, R"(
  p, q = x, x
  if x.dim() == 3:
    p = x.neg()
    q = p
  return p.relu() if p is q else q.tanh())");
  EXPECT_EQ(ops(graph), "dim eq neg relu");
}

TEST(MarkFloatOps, FollowsPaths) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %y : Tensor = aten::relu[path="kept"](%x)
  %z : Tensor = aten::tanh[path="other"](%y)
  return (%z))");
  ObserverFactory factory = idleObservers();
  factory.isQuantized = [](const std::string& path) { return path != "kept"; };
  markFloatOps(graph, factory);
  EXPECT_TRUE(staysFloat(nodesOf(graph, "aten::relu").at(0)));
  EXPECT_FALSE(staysFloat(nodesOf(graph, "aten::tanh").at(0)));
}

TEST(ExpandFusedTransformers, WritesOutAttention) {
  const auto expand = [](const Module& model) {
    expandFusedTransformers(model, forwardOf(model), idleObservers());
  };
  const GraphPtr graph = after(expand, R"(
  return torch._native_multi_head_attention(x, x, x, 8, 2, self.c, self.bias3, self.a, self.bias,
                                            torch.arange(10).view(2, 5) % 3 == 1, True, True, 1)[0])");
  EXPECT_EQ(count(graph, "aten::_native_multi_head_attention"), 0);
  EXPECT_EQ(count(graph, "aten::linear"), 2);
}

TEST(LowerSizeArithmetic, LeavesNoTensors) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %one : int = prim::Constant[value=1]()
  %size : int = aten::size(%x, %one)
  %boxed : Tensor = prim::NumToTensor(%size)
  %square : Tensor = aten::mul(%boxed, %boxed)
  %sum : Tensor = aten::add(%square, %one, %one)
  %n : int = aten::Int(%sum)
  %y : Tensor = aten::mul(%x, %n)
  return (%y))");
  lowerSizeArithmetic(graph);
  EXPECT_EQ(ops(graph), "size mul add mul");
  EXPECT_EQ(count(graph, "prim::NumToTensor"), 0);
  const at::Tensor x = randn({2, 3});
  EXPECT_TRUE(areClose(run(graph, {x}), x.mul(10)));
}

TEST(FoldWeightSplits, LeavesConstantPieces) {
  const GraphPtr graph = after(foldWeightSplits, R"(
  width = x.size(-1)
  p, q = self.c.split([width, width * 2])
  return torch.cat([torch.linear(x, p), torch.linear(x, q)], -1))");
  simplify(graph);
  EXPECT_EQ(ops(graph), "linear linear cat");
}

TEST(RemoveIdleOps, DropsFlatteningOnlyAtAKnownRank) {
  const std::string layer =
      "\n  return torch.linear(x.view(-1, x.size(-1)), self.c).view(x.size(0), x.size(1), 24)";
  EXPECT_EQ(ops(after(removeIdleOps, "  x = x.view(5, 2, 8)" + layer)), "view linear");
  EXPECT_EQ(count(after(removeIdleOps, layer), "aten::view"), 2);
}

TEST(RecognizeGelu, TakesBothFormsAndNoOther) {
  const auto opsOf = [](const std::string& formula) {
    return ops(after(recognizeGelu, "  y = torch.linear(x, self.a)\n  return " + formula));
  };
  EXPECT_EQ(opsOf("0.5 * y * (1.0 + torch.tanh(0.7978845608 * (y + 0.044715 * torch.pow(y, 3.0))))"),
            "linear gelu");
  EXPECT_EQ(opsOf("0.5 * y * (1.0 + torch.tanh(y * 0.7978845608 * (1.0 + 0.044715 * y * y)))"),
            "linear gelu");
  EXPECT_EQ(opsOf("y * (1.0 + torch.erf(y / 1.41421356)) / 2"), "linear gelu");
  EXPECT_EQ(opsOf("y * 0.5 * (1.0 + torch.erf(y))"), "linear mul erf add mul");
}

TEST(RelaxLayouts, KeepsACopyThatCanBeSeen) {
  const std::string copy = "  y = torch.linear(x, self.a).transpose(0, 1).contiguous().view(10, 8)\n";
  EXPECT_EQ(ops(after(relaxLayouts, copy + "  return torch.linear(y, self.b)")),
            "linear transpose reshape linear");
  EXPECT_EQ(ops(after(relaxLayouts, copy + "  return y")), "linear transpose contiguous view");
}

TEST(SkipUnreadRows, CutsInputsUnlessStridesShow) {
  const std::string block = "  y = torch.linear(x, self.a).relu() + x\n";
  for (const char* reader : {"y.select(1, 0)", "y.select(1, -2)", "y.select(0, 1)",
                             "y.select(2, 3)[:, :1].expand(2, 8)", "y[:, 1:3]"}) {
    const GraphPtr graph =
        after([](const Module& model) { removeIdleOps(forwardOf(model)), skipUnreadRows(forwardOf(model)); },
              block + "  return torch.linear(" + reader + ", self.b)");
    EXPECT_EQ(nodesOf(graph, "aten::linear").at(0)->input(0)->node()->kind(), prim::If) << reader;
  }
  EXPECT_EQ(ops(after(skipUnreadRows, block + "  return y.select(1, 0)")), "linear relu add select");
}

TEST(SplitOverlappingLayers, CutsAtTheRowsThatOthersUse) {
  const GraphPtr graph = after(splitOverlappingLayers,
                               "  return torch.linear(torch.linear(x, self.c[8:16]), self.c, self.bias3)");
  EXPECT_EQ(ops(graph), "linear linear linear linear cat");
}

TEST(MergeSiblingLayers, MergesOnlyWhereSlicesCannotBeSeen) {
  const auto merge = [](const Module& model) {
    Module observers = moduleWith({});
    observers.register_module("layer", moduleWith({}));
    Chooser chooser = fixedScales();
    chooser.mergeKey = [](const Module&) { return "same"; };
    mergeSiblingLayers(model, observers, chooser);
  };
  const std::string siblings = "  q, k = torch.linear(x, self.a, self.bias), torch.linear(x, self.b)\n";
  EXPECT_EQ(ops(after(merge, siblings + "  return q.matmul(k.transpose(1, 2))")),
            "linear slice slice transpose matmul");
  EXPECT_EQ(count(after(merge, siblings + "  return q if bool(k.sum() != 0) else k"), "aten::linear"), 2);
}

TEST(FuseAttention, TakesAChainWhoseProbabilitiesHaveNoOtherUser) {
  const std::string chain = R"(
  q, k = self.heads(torch.linear(x, self.a)), self.heads(torch.linear(x, self.b))
  p = (q.matmul(k.transpose(2, 3)) / 2).masked_fill(torch.arange(5) > 2, -1e9).softmax(-1)
)";
  const GraphPtr graph = after(fuseAttention, chain + "  return p.matmul(k)");
  EXPECT_EQ(count(graph, "jitquant::attention"), 1);
  EXPECT_EQ(count(graph, "aten::softmax"), 0);
  EXPECT_EQ(count(after(fuseAttention, chain + "  return p.matmul(k) + p.sum()"), "jitquant::attention"), 0);
}

TEST(FuseLayerNorm, TakesTheQuantizerThatFeedForwardReads) {
  EXPECT_EQ(ops(converted(R"(
  y = torch.layer_norm(x, [8], self.bias, None)
  return torch.linear(torch.linear(y, self.a).relu(), self.b) + y)")),
            "jitquant::layer_norm_quantize jitquant::feed_forward");
}

TEST(FuseRecurrent, ListsThePackedWeights) {
  EXPECT_EQ(ops(converted("  return torch.gru_cell(x[0], x[1], self.c, self.c, self.bias3, None)")),
            "select select jitquant::gru_cell");
}

TEST(FuseLookups, ReadsAPackedTable) {
  EXPECT_EQ(ops(converted("  return torch.embedding(self.table, x.argmax(-1))")),
            "argmax jitquant::embedding");
}

}  // namespace
}  // namespace jitquant::passes
