#include "passes/fuse/passes.h"
#include "passes/quantize/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

TEST(InsertQuantDequant, RoundsInputsAndNotTheInsideOfAPattern) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %w : Tensor, %flag : bool):
  %none : NoneType = prim::Constant()
  %a : Tensor = aten::linear[scheme="static", scale0=0.5, zero_point0=3](%x, %w, %none)
  %b : Tensor = aten::relu(%a)
  %out : Tensor = prim::If(%flag)
    block0():
      %c : Tensor = aten::linear[scheme="static", scale0=0.25, zero_point0=0](%b, %w, %none)
      -> (%c)
    block1():
      %d : Tensor = aten::linear[scheme="static", scale0=0.5, zero_point0=3](%x, %w, %none)
      -> (%d)
  return (%out))");
  insertQuantDequant(graph, selectOperators(graph, /*isTrained=*/false));
  EXPECT_EQ(mainOps(graph), "Qquantize Qdequantize linear relu Qquantize Qdequantize linear linear");

  const at::Tensor x = randn({3, 4}), w = randn({4, 4});
  const auto round = [](const at::Tensor& t, double scale, int zero) {
    return t.div(scale).round().clamp(-zero, 255 - zero).mul(scale);
  };
  const at::Tensor hidden = round(round(x, 0.5, 3).matmul(w.t()).relu(), 0.25, 0);
  EXPECT_TRUE(areClose(run(graph, {x, w, true}), hidden.matmul(w.t())));
}

TEST(InsertQuantDequant, RoundsByTheScheme) {
  const auto opsFor = [](const Chooser& choose) {
    const Lowering lowering(Stage::Linearized,
                            denseModel("return torch.linear(x, self.a), torch.linear(x, self.b)"), choose);
    insertQuantDequant(lowering.graph, lowering.selection);
    return mainOps(lowering.graph);
  };
  EXPECT_EQ(opsFor(keepFloat), "linear linear");
  EXPECT_EQ(opsFor(fp16), "linear linear");
  EXPECT_EQ(opsFor(dynamicInt8), "Qquantize_rows Qdequantize_rows linear linear");
  EXPECT_EQ(opsFor([](const Layer& layer) { return Fp16{layer.weight.to(at::kHalf), {}, true}; }),
            "Qround_to_fp16 linear Qround_to_fp16 linear Qround_to_fp16");
}

TEST(InsertQuantDequant, RoundsATrainedUseOfAFloatOp) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %y : Tensor = aten::mul[scale1=0.5, zero_point1=3](%x, %x)
  return (%y))");
  insertQuantDequant(graph, selectOperators(graph, /*isTrained=*/true));
  const at::Tensor x = tokens();
  EXPECT_TRUE(areClose(run(graph, {x}), x.mul(rounded(x, {0.5, 3}))));
}

TEST(LowerPointwiseConvs, MovesChannelsAroundALinearLayerAndItsActivation) {
  Lowering lowering(Stage::LaidOut,
                    convModel(inBranch("torch.conv2d(x, self.point).relu()") + "return self.conv(y)"),
                    dynamicInt8);
  const at::Tensor x = images(), want = run(lowering.module, x);
  lowerPointwiseConvs(lowering.graph, lowering.selection);
  EXPECT_EQ(mainOps(lowering.graph),
            "size gt movedim linear relu movedim Qrestore_layout conv2d Qrestore_layout");
  EXPECT_EQ(lowering.selection.patterns.front().head, firstOf(lowering.graph, "aten::linear"));
  EXPECT_TRUE(areAlike(run(lowering.module, x), want));
}

// Whether the fused model has float's strides, for inputs of each layout. Training rounded both sides of a
// sum.
void expectFloatStrides(const std::string& body, bool isTrained = false) {
  const Module model = convModel(body);
  const Lowering lowering(Stage::Packed, model);
  if (isTrained) {
    for (const size_t side : {0, 1}) setParams({firstOf(lowering.graph, "aten::add"), side}, kFixedParams);
  }
  Selection selection = selectOperators(lowering.graph, isTrained);
  restoreLayouts(lowering.graph, selection);
  insertQuantDequant(lowering.graph, selection);
  fusePatterns(lowering.graph, selection);
  EXPECT_EQ(count(lowering.graph, "jitquant::add"), isTrained ? 1 : 0) << body;
  const at::Tensor x = images();
  for (const at::Tensor& input : {x, x.contiguous(at::MemoryFormat::ChannelsLast), x.mT().contiguous().mT()})
    EXPECT_TRUE(areAlike(run(lowering.module, input), run(model, input), 0.5))
        << body << " for " << input.strides();
}

TEST(RestoreLayouts, GivesEachKindOfResultTheStridesOfFloat) {
  for (const std::string result :
       {"self.conv(x)", "self.conv(x) * x", "x * self.conv(x)", "torch.cat([x, self.conv(x)], 1)",
        "torch.pad(self.conv(x), [1, 0])", "self.conv(x)[:, 1:]", "self.conv(x).transpose(1, 2)",
        "torch.avg_pool2d(self.conv(x), 2)"})
    expectFloatStrides("return " + result);
  expectFloatStrides(inBranch("self.conv(x)") + "return y");
}

TEST(RestoreLayouts, FollowsTheFirstOperandOfASumWhetherOrNotItIsFused) {
  for (const std::string sum :
       {"x + self.conv(x)", "self.conv(x) + x", "torch.linear(x, self.square) + self.conv(x)",
        "self.conv(x) + torch.linear(x, self.one)"}) {
    for (const bool isTrained : {false, true}) expectFloatStrides("return " + sum, isTrained);
  }
}

TEST(RestoreLayouts, LetsARestoredTensorStayUint8) {
  Lowering lowering(Stage::Selected, convModel("return self.conv(self.conv(x).flip(2))"));
  const size_t patterns = lowering.selection.patterns.size();
  restoreLayouts(lowering.graph, lowering.selection);
  EXPECT_EQ(mainOps(lowering.graph), "conv2d Qrestore_layout flip conv2d Qrestore_layout");
  const auto restores = nodesOf(lowering.graph, "jitquant::restore_layout");
  EXPECT_EQ(lowering.selection.int8Values.at(restores.at(0)->output()), kFixedParams);
  EXPECT_EQ(lowering.selection.patterns.size(), patterns + 1);
  EXPECT_EQ(lowering.selection.patterns.back().head, restores.at(0));
}

}  // namespace
}  // namespace jitquant::passes
