#include "passes/support/stages.h"

#include <ATen/ops/from_blob.h>

#include "passes/fuse/passes.h"
#include "passes/quantize/passes.h"

namespace jitquant::passes {
namespace {

Int8Weight fixedLevels(const at::Tensor& weight, const Layer& layer) {
  const int64_t channels = weight.size(layer.channelAxis);
  return {weight.mul(32).round().clamp(-127, 127).to(at::kChar), weight.new_full({channels}, 1.0 / 32),
          weight.new_zeros({channels}, at::kInt), layer.bias};
}

}  // namespace

SettingsMap staticSettings() {
  return SettingsMap({{"", Settings{.activations = Activations::Static}}, {"skipped", std::nullopt}});
}

ObserverFactory idleObservers() {
  const auto observer = [](const auto&...) {
    return moduleWith({}, forwardWith("return x") + "def begin(self):\n  pass\ndef commit(self):\n  pass\n");
  };
  return {observer, observer};
}

at::Tensor rounded(const at::Tensor& tensor, QParams params) {
  return tensor.div(params.scale).round().clamp(-params.zeroPoint, 255 - params.zeroPoint).mul(params.scale);
}

QuantizerFactory fixedQuantizers() {
  const auto layer = [](const auto&...) {
    return moduleWith({}, forwardWith("return x") + R"(
def round_weight(self, w):
  return (w * 32).round() / 32
def round_folded(self, w, variance, eps: float, gamma: Optional[Tensor]):
  return w)");
  };
  const auto activation = [](const auto&...) {
    return moduleWith({}, forwardWith("return (x * 16).round().clamp(-128, 127) / 16"));
  };
  return {layer, activation};
}

Plan planOf(const Module& model, const AnalysisOptions& options) {
  return analyze(prepare(model, staticSettings(), idleObservers()), fixedRange, options);
}

WeightFormat keepFloat(const Layer& /*layer*/) { return KeepFloat{}; }

WeightFormat staticInt8(const Layer& layer) {
  return StaticInt8{fixedLevels(layer.weight, layer), layer.input.value()};
}

// Finer than the others, so that it is close to the float weight.
WeightFormat winogradInt8(const Layer& layer) {
  std::array<float, 12> entries{1, 0, 0, .5, .5, .5, .5, -.5, .5, 0, 0, 1};
  const at::Tensor g = at::from_blob(entries.data(), {4, 3});
  const at::Tensor rows =
      g.matmul(layer.weight).matmul(g.t()).permute({2, 3, 0, 1}).flatten(0, 2).contiguous();
  Int8Weight weight = fixedLevels(rows.mul(3), layer);
  weight.scales.div_(3);
  return WinogradInt8{weight, layer.input.value()};
}

WeightFormat dynamicInt8(const Layer& layer) {
  if (layer.kind == LayerKind::Table) return TableRows{8};
  if (layer.kind == LayerKind::Convolution && layer.weight.size(-1) > 1) return staticInt8(layer);
  return DynamicInt8{fixedLevels(layer.weight.flatten(1), layer)};
}

WeightFormat fp16(const Layer& layer) {
  if (layer.kind == LayerKind::Convolution) return KeepFloat{};
  return Fp16{layer.weight.to(at::kHalf), layer.bias};
}

std::vector<LayerChoice> choicesFor(const Plan& plan, const Chooser& choose) {
  std::vector<LayerChoice> choices;
  for (const Layer& layer : plan.layers)
    choices.push_back(layer.twin == layer.id ? LayerChoice{choose(layer)} : choices[layer.twin]);
  return choices;
}

Module converted(const Module& model, const Chooser& choose, bool debug) {
  const Plan plan = planOf(model);
  return lower(plan, choicesFor(plan, choose), debug);
}

Lowering::Lowering(Stage stage, const Module& model, const Chooser& choose)
    : plan(planOf(model, {.mergesLayers = false})),
      choices(choicesFor(plan, choose)),
      module(privateCopy(plan.module)),
      graph(forwardOf(module)) {
  if (stage >= Stage::Chosen) {
    for (const GraphPtr& each : graphsOf(module)) applyChoices(each, choices);
  }
  if (stage >= Stage::Packed) packWeights(module, choices);
  if (stage >= Stage::Selected) selection = selectOperators(graph, /*isTrained=*/false);
  if (stage >= Stage::LaidOut) restoreLayouts(graph, selection);
  if (stage >= Stage::Linearized) lowerPointwiseConvs(graph, selection);
  if (stage >= Stage::Rounded) insertQuantDequant(graph, selection);
  if (stage >= Stage::Fused) fusePatterns(graph, selection);
}

std::string Lowering::opsAfter(void (*pass)(const GraphPtr&), const at::Tensor& x) const {
  const at::Tensor want = run(module, x);
  pass(graph);
  EXPECT_TRUE(areAlike(run(module, x), want));
  return mainOps(graph);
}

}  // namespace jitquant::passes
