#include "passes/policy/small_layers.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

Layer layerOfKind(LayerKind kind, at::IntArrayRef sizes) {
  Layer layer;
  layer.path = "part";
  layer.kind = kind;
  layer.weight = randn(sizes);
  return layer;
}

TEST(CheckChoices, AllowsEachLayerItsFormats) {
  const std::vector<std::pair<std::string, WeightFormat>> formats{
      {"float", KeepFloat{}},
      {"fp16", Fp16{}},
      {"static", StaticInt8{}},
      {"gains", StaticInt8{{}, {}, std::nullopt, randn({4})}},
      {"winograd", WinogradInt8{}},
      {"dynamic", DynamicInt8{}},
      {"rotated", DynamicInt8{{}, {.rotate = true}}},
      {"rows", TableRows{}}};
  const auto allowed = [&](const Layer& layer) {
    std::vector<std::string> names;
    for (const auto& format : formats) {
      const auto check = [&] { checkChoices({layer}, {{format.second}}); };
      if (!fails("layer 'part' cannot take", check) && !fails("layer 'part' must stay", check))
        names.push_back(format.first);
    }
    return spaced(names);
  };
  EXPECT_EQ(allowed(layerOfKind(LayerKind::Linear, {4, 4})), "float fp16 static dynamic rotated");
  EXPECT_EQ(allowed(layerOfKind(LayerKind::Recurrent, {4, 4})), "float fp16 dynamic");
  EXPECT_EQ(allowed(layerOfKind(LayerKind::Table, {4, 4})), "float fp16 dynamic rotated rows");
  Layer point = layerOfKind(LayerKind::Convolution, {4, 4, 1, 1});
  EXPECT_EQ(allowed(point), "float static gains");
  point.isPointwise = true;
  EXPECT_EQ(allowed(point), "float fp16 static gains dynamic rotated");
  EXPECT_EQ(allowed(layerOfKind(LayerKind::Convolution, {4, 4, 3})), "float static gains");
  Layer conv = layerOfKind(LayerKind::Convolution, {4, 4, 3, 3});
  EXPECT_EQ(allowed(conv), "float static gains winograd");
  conv.channelAxis = 1;
  EXPECT_EQ(allowed(conv), "float static gains");
  conv.whyFloat = "it is odd";
  EXPECT_EQ(allowed(conv), "float");
  EXPECT_TRUE(fails("must stay in float, since it is odd", [&] { checkChoices({conv}, {{StaticInt8{}}}); }));
  EXPECT_TRUE(fails("there are 0 choices", [&] { checkChoices({conv}, {}); }));
}

TEST(CheckChoices, RefusesAnotherShapeAndAnotherRoundingThanTrainingHad) {
  Layer layer = layerOfKind(LayerKind::Linear, {4, 6});
  const DynamicInt8 matching{{layer.weight, {}, {}, {}}};
  layer.input = kFixedParams;
  EXPECT_NO_THROW(checkChoices({layer}, {{matching}}));
  EXPECT_TRUE(fails("does not match its shape",
                    [&] { checkChoices({layer}, {{DynamicInt8{{layer.weight.t(), {}, {}, {}}}}}); }));
  EXPECT_TRUE(
      fails("trained with a static scale", [&] { checkChoices({layer}, {{matching}}, /*isTrained=*/true); }));
}

TEST(ReasonForFloat, GivesTheFirstThatHolds) {
  Layer conv = layerOfKind(LayerKind::Convolution, {4, 4, 3, 3});
  EXPECT_EQ(reasonForFloat(layerOfKind(LayerKind::Linear, {4, 4}), "no range"), std::nullopt);
  EXPECT_EQ(reasonForFloat(conv, "no range"), std::nullopt);
  EXPECT_EQ(reasonForFloat(conv, "no range", /*isTrained=*/true), "no range");
  conv.settings.activations = Activations::Static;
  EXPECT_EQ(reasonForFloat(conv, "no range"), "no range");
  conv.input = kFixedParams;
  EXPECT_EQ(reasonForFloat(conv, ""), std::nullopt);
  conv.bias = randn({4}).fill_(NAN);
  EXPECT_EQ(reasonForFloat(conv, ""), "its weight or bias holds NaN or inf");
  conv.settings.isFp16 = true;
  EXPECT_EQ(reasonForFloat(conv, ""), "only static int8 covers convolutions");
  conv.settings.embeddingsOnly = true;
  EXPECT_EQ(reasonForFloat(conv, ""), "its qconfig covers only embeddings");
}

// The ids of those that keepSmallLayersInFloat leaves in float.
std::string smallOnes(const std::vector<std::pair<LayerKind, Shape>>& shapes, const Settings& settings = {}) {
  std::vector<Layer> layers;
  for (const auto& [kind, shape] : shapes) {
    layers.push_back(layerOfKind(kind, shape));
    layers.back().settings = settings;
  }
  keepSmallLayersInFloat(layers);
  std::vector<std::string> ids;
  for (size_t id = 0; id < layers.size(); ++id) {
    if (layers[id].whyFloat) ids.push_back(std::to_string(id));
  }
  return spaced(ids);
}

TEST(KeepSmallLayersInFloat, JudgesEachKindByItsOwnMeasure) {
  using enum LayerKind;
  EXPECT_EQ(smallOnes({{Linear, {16, 16}}, {Linear, {32, 32}}, {Linear, {1, 4096}}, {Recurrent, {8, 2}}}),
            "0 2");
  EXPECT_EQ(smallOnes({{Convolution, {4, 4, 1, 1}}, {Convolution, {4, 1, 3, 3}}}), "0 1");
  EXPECT_EQ(smallOnes({{Convolution, {4, 1, 3, 3}}, {Convolution, {64, 4, 1, 1}}}), "");
  EXPECT_EQ(smallOnes({{Table, {4096, 64}}, {Table, {32, 64}}, {Table, {4096, 4}}}), "1 2");
}

TEST(KeepSmallLayersInFloat, FollowsSettingsThatLeaveNoChoice) {
  for (const Settings& settings : {Settings{.everyLayer = true}, Settings{.asWritten = true},
                                   Settings{.isFp16 = true}, Settings{.activations = Activations::Static}}) {
    EXPECT_EQ(smallOnes({{LayerKind::Linear, {4, 4}}, {LayerKind::Table, {4, 4}}}, settings), "");
  }
}

TEST(DescribeLayer, NarrowsTheSettingsToItsKind) {
  const GraphPtr graph =
      forwardOf(frozenDense("return torch.linear(torch.embedding(self.table, x), self.a)"));
  const Settings settings{.activations = Activations::Static, .weightObserver = 1};
  const LayerInfo table = describeLayer(firstOf(graph, "aten::embedding"), settings);
  EXPECT_EQ(table.op, "embedding");
  EXPECT_TRUE((table.settings == Settings{.activations = Activations::Dynamic, .asWritten = true}));
  EXPECT_TRUE(describeLayer(firstOf(graph, "aten::linear"), settings).mayBeStatic());
  EXPECT_FALSE(describeLayer(firstOf(graph, "aten::linear"), {}).mayBeStatic());
}

TEST(SettingsMap, LetsTheLongestPathWin) {
  const SettingsMap settings(
      {{"a", Settings{}}, {"a.b", std::nullopt}, {"a.b.c", Settings{.embeddingsOnly = true}}});
  EXPECT_TRUE(settings.at("a.bc") && settings.at("a.b.c.d") && settings.quantizesOpsAt("a.x"));
  EXPECT_FALSE(settings.at("") || settings.at("a.b.x") || settings.quantizesOpsAt("a.b.c"));
}

}  // namespace
}  // namespace jitquant::passes
