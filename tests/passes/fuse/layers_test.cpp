#include "passes/fuse/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

// The ops after `pass`, in a dense model whose patterns are fused.
std::string denseFusion(void (*pass)(const GraphPtr&), const std::string& body,
                        const Chooser& choose = dynamicInt8) {
  const Lowering lowering(Stage::Fused, denseModel(body), choose);
  if (pass == fuseFeedForward) fuseInputQuantization(lowering.graph);
  return lowering.opsAfter(pass, tokens());
}

TEST(FuseInputQuantization, LetsASoleReaderRoundItsInput) {
  const std::string body = inBranch("torch.linear(x, self.a).relu()") + "return y";
  EXPECT_EQ(denseFusion(fuseInputQuantization, body), "size gt Qlinear_dynamic");
  EXPECT_EQ(denseFusion(fuseInputQuantization, body, staticInt8), "size gt Qlinear");
  EXPECT_EQ(denseFusion(fuseInputQuantization, "return torch.linear(x, self.a) * torch.linear(x, self.b)"),
            "Qquantize_rows Qlinear_rows Qlinear_rows mul");
}

TEST(FuseLayerNorm, TakesTheSumBeforeAndTheQuantizerAfter) {
  EXPECT_EQ(denseFusion(fuseLayerNorm, "return torch.linear(torch.layer_norm(x, [8], self.bias), self.a)"),
            "Qlayer_norm_quantize Qlinear_rows");
  EXPECT_EQ(denseFusion(fuseLayerNorm,
                        "y = torch.linear(x, self.a)\nreturn torch.layer_norm(y + y.sin(), [8], self.bias)"),
            "Qquantize_rows Qlinear_rows sin Qlayer_norm");
}

TEST(FuseLayerNorm, LeavesANormFarFromLayersOrOverTwoDimensions) {
  EXPECT_EQ(denseFusion(fuseLayerNorm, "return torch.layer_norm(x, [8], self.bias)"), "layer_norm");
  EXPECT_EQ(denseFusion(fuseLayerNorm, "return torch.linear(torch.layer_norm(x, [5, 8]), self.a)", fp16),
            "layer_norm Qlinear_fp16");
}

TEST(FuseFeedForward, JoinsTwoLayersIfNothingElseReadsBetweenThem) {
  const std::string up = "z = torch.linear(x, self.c[:8])\ny = torch.linear(x, self.a).relu()\n";
  const std::string start = "Qquantize_rows Qlinear_rows ";
  EXPECT_EQ(denseFusion(fuseFeedForward, up + "return torch.linear(y, self.b) + z.sin()"),
            start + "sin Qfeed_forward");
  EXPECT_EQ(denseFusion(fuseFeedForward, up + "return torch.linear(y, self.b) * y * z"),
            start + "Qlinear_rows Qlinear_dynamic mul mul");
  EXPECT_EQ(denseFusion(fuseFeedForward, up + "return torch.linear(y, self.b).relu() * z"),
            start + "Qlinear_rows Qlinear_dynamic mul");
}

TEST(FuseGates, TakesAProductThatOnlyAPointwiseConvolutionReads) {
  const auto opsFor = [](const std::string& result) {
    const Lowering lowering(
        Stage::Fused, convModel("y = x * x[:, :, :1, :1]\nreturn (" + result + ").softmax(1)"), dynamicInt8);
    fuseInputQuantization(lowering.graph);
    lowering.opsAfter(fuseGates, images());
    return std::pair(count(lowering.graph, "jitquant::linear_gated"), count(lowering.graph, "aten::mul"));
  };
  EXPECT_EQ(opsFor("torch.conv2d(y, self.point).relu()"), (std::pair<size_t, size_t>(1, 0)));
  EXPECT_EQ(opsFor("torch.conv2d(y, self.point) - y"), (std::pair<size_t, size_t>(0, 1)));
}

// The ops after a pass that starts to use packed weights, whose result must be near the debug model's.
std::string packedFusion(void (*pass)(const GraphPtr&), const std::string& body, const Chooser& choose,
                         double tolerance = 1e-4) {
  const Lowering lowering(Stage::Packed, denseModel(body), choose);
  pass(lowering.graph);
  const at::Tensor x = tokens();
  EXPECT_TRUE(areClose(run(lowering.module, x),
                       run(lower(lowering.plan, lowering.choices, /*debug=*/true), x), tolerance))
      << body;
  return mainOps(lowering.graph);
}

TEST(FuseRecurrent, ListsThePackedWeights) {
  const std::string cell = "return torch.gru_cell(x[0], x[1], self.c, self.c, self.bias3, None)";
  EXPECT_EQ(packedFusion(fuseRecurrent, cell, dynamicInt8, 0.05), "select select Qgru_cell");
  EXPECT_EQ(packedFusion(fuseRecurrent, cell, keepFloat), "select select gru_cell");
  EXPECT_EQ(
      packedFusion(fuseRecurrent,
                   "return torch.gru(x, x[:1, :2], [self.c, self.c], False, 1, 0., False, False, True)[0]",
                   fp16),
      "slice slice Qgru_fp16");
}

WeightFormat tiedTable(const Layer& layer) {
  Layer linear = layer;
  linear.kind = LayerKind::Linear;
  return DynamicInt8{std::get<DynamicInt8>(dynamicInt8(linear)).weight, {.gain = randn({8}).exp()}};
}

TEST(FuseLookups, ReadsAPackedTableOfEachFormat) {
  const std::string lookup = "return torch.embedding(self.table, x.argmax(-1))";
  EXPECT_EQ(packedFusion(fuseLookups, lookup, dynamicInt8), "argmax Qembedding");
  EXPECT_EQ(packedFusion(fuseLookups, lookup, fp16), "argmax Qembedding_fp16");
  EXPECT_EQ(packedFusion(fuseLookups, lookup, tiedTable), "argmax Qembedding_tied mul");
  EXPECT_EQ(packedFusion(fuseLookups, lookup, keepFloat), "argmax embedding");
}

TEST(FuseLookups, SumsBagsWithoutTheirPadding) {
  const std::string bag =
      "return torch.embedding_bag(self.table, x[0, 0].argsort(), torch.arange(3) * 2, False, 1, False, None, "
      "False, 4)[0]";
  EXPECT_TRUE(packedFusion(fuseLookups, bag, dynamicInt8).ends_with(" Qembedding_bag"));
  EXPECT_TRUE(packedFusion(fuseLookups, bag, fp16).ends_with(" Qembedding_fp16 embedding_bag"));
}

}  // namespace
}  // namespace jitquant::passes
