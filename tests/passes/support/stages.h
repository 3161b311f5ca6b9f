// Stand-ins for the passes' caller, and the steps that make the input of a lowering pass.
#pragma once

#include "passes/pipeline.h"
#include "passes/selection/selection.h"
#include "passes/support/models.h"

namespace jitquant::passes {

// Static int8 for every path but "skipped".
SettingsMap staticSettings();

// Observers that note nothing.
ObserverFactory idleObservers();

// Activations are rounded in steps of 1/16 about 128, and weights in steps of 1/32.
inline constexpr QParams kFixedParams{1.0 / 16, 128};
inline RangeOrReason fixedRange(const Module& /*observer*/) { return Range{kFixedParams}; }
at::Tensor rounded(const at::Tensor& tensor, QParams params = kFixedParams);
inline at::Tensor roundedWeight(const at::Tensor& weight) { return rounded(weight, {1.0 / 32, 128}); }
QuantizerFactory fixedQuantizers();

Plan planOf(const Module& model, const AnalysisOptions& options = {});

using Chooser = std::function<WeightFormat(const Layer&)>;
WeightFormat keepFloat(const Layer& layer);
WeightFormat staticInt8(const Layer& layer);
WeightFormat winogradInt8(const Layer& layer);
// A table is stored by rows, and a convolution is static unless it is pointwise.
WeightFormat dynamicInt8(const Layer& layer);
// A convolution stays in float.
WeightFormat fp16(const Layer& layer);
std::vector<LayerChoice> choicesFor(const Plan& plan, const Chooser& choose);

Module converted(const Module& model, const Chooser& choose, bool debug = false);

// The last step of `lower` that has run.
enum class Stage : uint8_t { Analyzed, Chosen, Packed, Selected, LaidOut, Linearized, Rounded, Fused };

// A model whose forward is lowered up to some stage.
struct Lowering {
  Lowering(Stage stage, const Module& model, const Chooser& choose = staticInt8);

  // Runs `pass`, checks that the result for `x` is unchanged, and returns the main ops.
  std::string opsAfter(void (*pass)(const GraphPtr&), const at::Tensor& x) const;

  Plan plan;
  std::vector<LayerChoice> choices;
  Module module;
  GraphPtr graph;
  Selection selection;
};

}  // namespace jitquant::passes
