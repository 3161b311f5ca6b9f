#include "passes/ir/attribute_names.h"
#include "passes/quantize/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

const char* const kCell = "return torch.gru_cell(x[0], x[1], self.c, self.c, self.bias3, None)";

TEST(ApplyChoices, AnnotatesEachFormat) {
  const auto formOf = [](const WeightFormat& format) {
    const Lowering lowering(Stage::Analyzed, denseModel(inBranch("torch.linear(x, self.a)") + "return y"));
    applyChoices(lowering.graph, {{format}});
    EXPECT_EQ(ops(lowering.graph), "size gt linear");
    Node* layer = firstOf(lowering.graph, "aten::linear");
    EXPECT_EQ(isQuantizedLayer(layer), schemeOf(layer) != Scheme::Float);
    return std::tuple(schemeOf(layer), formatOf(layer), paramsOf({layer, 0})->scale,
                      rowRoundingOf(layer).rotate);
  };
  const double seen = kFixedParams.scale;
  EXPECT_EQ(std::get<Scheme>(formOf(KeepFloat{})), Scheme::Float);
  EXPECT_EQ(formOf(Fp16{}), std::tuple(Scheme::Fp16, Format::Fp16, seen, false));
  EXPECT_EQ(formOf(Fp16{{}, {}, true}), std::tuple(Scheme::Fp16Static, Format::Fp16, seen, false));
  EXPECT_EQ(formOf(StaticInt8{{}, {0.5, 3}}), std::tuple(Scheme::Static, Format::Int8, 0.5, false));
  EXPECT_EQ(formOf(DynamicInt8{{}, {.rotate = true}}), std::tuple(Scheme::Dynamic, Format::Int8, seen, true));
}

TEST(ApplyChoices, ShiftsAnInputBeforeItsGains) {
  const Lowering lowering(Stage::Analyzed, convModel("return self.conv(x)"));
  const at::Tensor x = images(), gains = randn({4});
  applyChoices(lowering.graph, {{StaticInt8{{}, kFixedParams, 0.5, gains}}});
  EXPECT_EQ(ops(lowering.graph), "sub mul conv2d");
  EXPECT_FALSE(firstOf(lowering.graph, "aten::mul")->hasAttribute(key::outputGains()));
  EXPECT_TRUE(
      areClose(run(lowering.module, x), run(lowering.plan.module, x.sub(0.5).mul(gains.view({4, 1, 1})))));
}

TEST(ApplyChoices, GivesWinogradFormOnlyWhereTheGeometryAllows) {
  const auto refuses = [](const std::string& call, const WeightFormat& format, const std::string& cause) {
    const Lowering lowering(Stage::Analyzed, convModel("return " + call));
    const std::vector<LayerChoice> choices(lowering.plan.layers.size(), {format});
    return fails(cause, [&] { applyChoices(lowering.graph, choices); });
  };
  EXPECT_TRUE(refuses("torch.conv2d(x, self.w, None, 2)", WinogradInt8{}, "its stride is not 1"));

  const Lowering lowering(Stage::Analyzed, convModel("return self.conv(x)"));
  applyChoices(lowering.graph, {{WinogradInt8{{}, {0.5, 3}}}});
  Node* conv = firstOf(lowering.graph, "aten::conv2d");
  EXPECT_EQ(std::tuple(schemeOf(conv), formatOf(conv), paramsOf({conv, 0})->scale),
            std::tuple(Scheme::Static, Format::Winograd, 0.5));
}

TEST(ApplyChoices, GivesARecurrentOpOneFormat) {
  const Lowering lowering(Stage::Analyzed, denseModel(kCell), keepFloat);
  EXPECT_TRUE(fails("one format", [&] { applyChoices(lowering.graph, {{Fp16{}}, {DynamicInt8{}}}); }));
  applyChoices(lowering.graph, {{Fp16{}}, {KeepFloat{}}});
  EXPECT_EQ(schemeOf(firstOf(lowering.graph, "aten::gru_cell")), Scheme::Float);
}

TEST(PackWeights, SharesAnAttributeBetweenEqualWeightsAndGeometries) {
  Lowering lowering(
      Stage::Chosen,
      convModel(
          "return torch.conv2d(self.conv(self.conv(x)), self.w, None, 2), torch.linear(x, self.square)"),
      [](const Layer& layer) { return layer.op == "linear" ? keepFloat(layer) : staticInt8(layer); });
  packWeights(lowering.module, lowering.choices);
  const auto convs = nodesOf(lowering.graph, "aten::conv2d");
  EXPECT_EQ(spaced(c10::fmap(convs, [](Node* conv) { return spaced(conv->ss(key::packed())); })),
            "_packed_weight_0 _packed_weight_0 _packed_weight_1");
  EXPECT_FALSE(lowering.module.hasattr("_packed_weight_2") ||
               firstOf(lowering.graph, "aten::linear")->hasAttribute(key::packed()));

  const Value* read = insertPackedWeights(convs.back()).at(0);
  const IValue packed = findAttribute(lowering.module, read->node()).value().value();
  EXPECT_TRUE(packed.is(lowering.module.attr("_packed_weight_1")));
  EXPECT_TRUE(runOperator(jq::conv2d_unpack, {packed})
                  .toTensor()
                  .equal(std::get<StaticInt8>(lowering.choices[0].format).weight.values));
}

// One field of each note, with "|" between them.
std::string noted(const Module& module, const char* field) {
  const auto notes = module.attr(kLayerNotes).to<LayerNotes>().vec();
  return c10::Join("|", c10::fmap(notes, [&](const auto& note) { return note.at(field); }));
}

TEST(NoteLayers, NotesEachLayerOnceAndSaysWhyOthersAreFloat) {
  Lowering lowering(Stage::Packed, convModel("return self.square @ torch.linear(self.conv(x), x) @ x"));
  lowering.choices[0].reason = "asked for";
  lowering.choices[0].details = "{}";
  noteLayers(lowering.module, lowering.choices);
  EXPECT_EQ(noted(lowering.module, "op"), "conv2d|linear|matmul");
  EXPECT_EQ(noted(lowering.module, "reason"),
            "asked for|its weight is not a constant|no kernel covers this form of it");
  EXPECT_EQ(noted(lowering.module, "float_bytes"), "576|0|144");
  EXPECT_EQ(noted(lowering.module, "details"), "{}||");
}

TEST(NoteLayers, NotesEachPartOfAMergedLayer) {
  Lowering lowering(Stage::Packed, denseModel("return torch.linear(x, self.a)"), fp16);
  firstOf(lowering.graph, "aten::linear")
      ->ss_(key::mergedPaths(), {"q", "k"})
      ->s_(key::folded(), "batch_norm");
  noteLayers(lowering.module, lowering.choices);
  EXPECT_EQ(noted(lowering.module, "path"), "q|k");
  EXPECT_EQ(noted(lowering.module, "scheme"), "fp16|fp16");
  EXPECT_EQ(noted(lowering.module, "folded"), "batch_norm|batch_norm");
  EXPECT_EQ(noted(lowering.module, "float_bytes"), "128|128");
  EXPECT_EQ(noted(lowering.module, "packed"), "_packed_weight_0|_packed_weight_0");
}

TEST(NoteLayers, GivesTheReasonOfTheWeightThatStaysInFloat) {
  Lowering lowering(Stage::Analyzed, denseModel(kCell), keepFloat);
  noteLayers(lowering.module, {{Fp16{}, "first"}, {KeepFloat{}, "second"}});
  EXPECT_EQ(noted(lowering.module, "reason"), "second");
}

TEST(UnpackWeights, RoutesWeightAndBiasThroughUnpack) {
  const GraphPtr graph = Lowering(Stage::Packed, convModel("return self.conv(x)")).graph;
  unpackWeights(graph);
  const Node* conv = nodesOf(graph, "aten::conv2d").at(0);
  const Node* unpack = nodesOf(graph, "jitquant::conv2d_unpack").at(0);
  EXPECT_EQ(conv->input(1)->node()->input(0)->node(), unpack);
  EXPECT_EQ(conv->input(2)->node(), unpack);
}

TEST(UnpackWeights, ComputesWithTheRoundedWeights) {
  const std::vector<std::pair<Chooser, at::Tensor (*)(const at::Tensor&)>> roundings{
      {dynamicInt8, roundedWeight},
      {fp16, [](const at::Tensor& weight) { return weight.to(at::kHalf).to(at::kFloat); }},
      {keepFloat, [](const at::Tensor& weight) { return weight; }}};
  for (const char* body : {"return torch.linear(x, self.c, self.bias3) if x.size(0) > 1 else x", kCell,
                           "return torch.gru(x, x[:1], [self.c, self.c, self.bias3, self.bias3], True, 1, "
                           "0., False, False, False)[0]"}) {
    for (const auto& [choose, round] : roundings) {
      Module model = denseModel(body);
      const Lowering lowering(Stage::Packed, model, choose);
      unpackWeights(lowering.graph);
      model.setattr("c", round(model.attr("c").toTensor()));
      const at::Tensor x = tokens();
      EXPECT_TRUE(areClose(run(lowering.module, x), run(model, x), 1e-6)) << body;
    }
  }
}

TEST(SimulateWinograd, ComputesWhatTheKernelDoes) {
  const Module model = convModel("return torch.conv2d(self.conv(x).sin(), self.point)");
  const auto choose = [](const Layer& layer) {
    return layer.weight.size(-1) == 3 ? winogradInt8(layer) : keepFloat(layer);
  };
  const Lowering lowering(Stage::Rounded, model, choose);
  unpackWeights(lowering.graph);
  simulateWinograd(lowering.graph);
  EXPECT_EQ(mainOps(lowering.graph),
            "Qquantize Qdequantize Qconv2d_winograd_simulate Qrestore_layout sin conv2d");
  const at::Tensor x = images(), got = run(lowering.module, x);
  EXPECT_TRUE(areClose(got, run(converted(model, choose), x)));
  EXPECT_TRUE(areClose(got, run(model, x), 0.5));
}

}  // namespace
}  // namespace jitquant::passes
