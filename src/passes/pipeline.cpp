#include "passes/pipeline.h"

#include <c10/core/GradMode.h>

#include "passes/canonicalize/passes.h"
#include "passes/fuse/passes.h"
#include "passes/ir/attribute_names.h"
#include "passes/layers/list_layers.h"
#include "passes/layers/separate_layers.h"
#include "passes/observe/passes.h"
#include "passes/padding/passes.h"
#include "passes/quantize/passes.h"
#include "passes/streamline/passes.h"
#include "passes/training/passes.h"

namespace jitquant::passes {
namespace {

// Runs again after freezing, which decides the branches on attributes.
void canonicalize(const Module& module, const GraphPtr& graph) {
  canonicalizeConv(module, graph);
  canonicalizeLinear(module, graph);
  nameLayersByWeight(module, graph);
  functionalize(module, graph);
  hoistRankQueries(graph);
  foldBatchNorm(module, graph);
  foldConstants(graph);
}

void fixEvalMode(const Module& module) {
  for (Module part : module.modules()) {
    if (part.hasattr("training")) part.setattr("training", false);
  }
  for (const GraphPtr& graph : graphsOf(module)) {
    foldTrainingFlags(module, graph);
    simplify(graph);
  }
}

Module canonicalCopy(const Module& original) {
  checkFloatModel(original);
  Module module = privateCopy(original);
  inlineCalls(module, /*forEvalMode=*/true);
  for (const GraphPtr& graph : graphsOf(module)) {
    simplify(graph);
    canonicalize(module, graph);
  }
  return module;
}

void copyRequiresGrad(const Module& source, const Module& target) {
  for (const auto& [path, parameter] : source.named_parameters()) {
    if (const auto copy = findAttribute(target, path))
      copy->value().toTensor().set_requires_grad(parameter.requires_grad());
  }
}

// Leaves annotations in the place of observers or fake quantizers.
void undoPrepare(const Module& module, const ObservedLayers& layers, bool isTrained) {
  for (const GraphPtr& graph : graphsOf(module)) {
    if (isTrained) removeWeightQuantizers(module, graph);
    removeInputSample(module, graph);
    removeObservers(module, graph, layers);
  }
  if (isTrained) {
    fixEvalMode(module);
  } else {
    restoreInitialState(module);
  }
}

void streamline(const GraphPtr& graph) {
  lowerSizeArithmetic(graph);
  foldWeightSplits(graph);
  simplify(graph);
  recognizeGelu(graph);
  removeIdleOps(graph);
  relaxLayouts(graph);
  expandAfterLookups(graph);
  skipUnreadRows(graph);
}

Module frozenForm(const Module& module, const std::vector<std::string>& preserved) {
  Module frozen = freezeAttributes(module, preserved);
  for (const GraphPtr& graph : graphsOf(frozen)) {
    canonicalize(frozen, graph);
    streamline(graph);
  }
  return frozen;
}

// No constant folding happens here: it would turn unpacked weights back into float ones.
void lowerGraph(const GraphPtr& graph, bool isTrained, bool debug) {
  // Training did not round the operands of attention.
  if (!debug) fuseAttention(graph, /*allowsInt8=*/!isTrained);
  skipPadding(graph);
  Selection selection = selectOperators(graph, isTrained);
  restoreLayouts(graph, selection);
  lowerPointwiseConvs(graph, selection);
  insertQuantDequant(graph, selection);
  if (debug) {
    unpackWeights(graph);
    simulateWinograd(graph);
  } else {
    fusePatterns(graph, selection);
    fuseRecurrent(graph);
    fuseLookups(graph);
    fuseLayerNorm(graph);
    fuseInputQuantization(graph);
    fuseGates(graph);
    fuseFeedForward(graph);
    fuseHeadViews(graph);
  }
  refuseGradients(graph);
  finalize(graph);
}

}  // namespace

Module prepare(const Module& module, const SettingsMap& settings, const ObserverFactory& observers,
               const InputSampleFactory& inputSample) {
  const c10::NoGradGuard noGrad;
  Module prepared = canonicalCopy(module);
  for (const GraphPtr& graph : graphsOf(prepared)) {
    expandFusedTransformers(prepared, graph, settings);
    markFloatOps(graph, settings);
  }
  saveInitialState(prepared);
  saveLayers(prepared, insertObservers(prepared, settings, observers));
  if (const auto sample = inputSample ? inputSample() : std::nullopt) sampleInputs(prepared, *sample);
  return prepared;
}

Module prepareQat(const Module& module, const SettingsMap& settings, const ObserverFactory& observers,
                  const QuantizerFactory& quantizers) {
  const c10::NoGradGuard noGrad;
  checkTrainableModel(module);
  Module prepared = privateCopy(module);
  inlineCalls(prepared);
  for (const GraphPtr& graph : graphsOf(prepared)) {
    skipFastPaths(graph);
    simplify(graph);
    canonicalize(prepared, graph);
    expandFusedTransformers(prepared, graph, settings);
    markFloatOps(graph, settings);
  }
  numberSites(prepared);
  // Placement is decided on the graphs that analyze will see.
  const Module evalCopy = privateCopy(prepared);
  fixEvalMode(evalCopy);
  Module frozen = frozenForm(evalCopy, {});
  const Placements placements = placeRounding(frozen, settings, observers);
  insertFakeQuantizers(prepared, placements, quantizers);
  saveLayers(prepared, placements.layers);
  makeBatchNormFreezable(prepared);
  copyRequiresGrad(module, prepared);
  return prepared;
}

bool isTrainable(const Module& module) {
  return module.hasattr(kObservers) && module.attr(kObservers).toModule().hasattr(kBatchNormFrozen);
}

Plan analyze(const Module& prepared, const RangeReader& readRange, const AnalysisOptions& options) {
  TORCH_CHECK_VALUE(!prepared.hasattr(kLayerNotes), "the model is already quantized.");
  TORCH_CHECK_VALUE(
      prepared.hasattr(kObservers),
      "the model is not prepared. Convert the module that prepare_jit or prepare_dynamic_jit returns.");
  const c10::NoGradGuard noGrad;
  const bool isTrained = isTrainable(prepared);
  const ObservedLayers observed = loadLayers(prepared);
  const Module copy = privateCopy(prepared);
  undoPrepare(copy, observed, isTrained);

  const Module module = frozenForm(copy, options.preserved);
  // In training each weight has a quantizer of its own, so none can be scaled or regrouped.
  if (!isTrained) foldScalesAndShifts(module, observed);
  if (!isTrained) splitOverlappingLayers(module);
  if (!isTrained && options.mergesLayers) mergeSiblingLayers(module, observed);
  const Module observers = copy.attr(kObservers).toModule();
  const Ranges ranges = annotateRanges(module, observers, readRange);
  for (const GraphPtr& graph : graphsOf(module)) requireCalibratedBatches(graph);
  Plan plan{module, listLayers(module, observers, observed, ranges), isTrained};
  if (isTrained) {
    for (const GraphPtr& graph : graphsOf(module)) clampToTrainedLevels(graph, ranges);
  }
  return plan;
}

Module lower(const Plan& plan, const std::vector<LayerChoice>& choices, bool debug) {
  checkChoices(plan.layers, choices, plan.isTrained);
  const c10::NoGradGuard noGrad;
  Module module = privateCopy(plan.module);
  for (const GraphPtr& graph : graphsOf(module)) applyChoices(graph, choices);
  packWeights(module, choices);
  noteLayers(module, choices);
  for (const GraphPtr& graph : graphsOf(module)) lowerGraph(graph, plan.isTrained, debug);
  return module;
}

PlanWithParts withParts(const Plan& plan, const std::vector<LayerChoice>& choices) {
  checkChoices(plan.layers, choices, plan.isTrained);
  PlanWithParts result{plan, choices, {}};
  result.parts = listParts(plan.module, result.plan.layers, result.choices);
  return result;
}

Plan separate(const Plan& plan, const LayerParts& parts) {
  if (parts.empty()) return plan;
  Plan result{privateCopy(plan.module), plan.layers, plan.isTrained};
  separateLayers(result.module, result.layers, parts);
  return result;
}

Module probe(const Plan& plan, const std::vector<LayerChoice>& choices,
             const std::map<size_t, at::Tensor>& outputGains) {
  checkChoices(plan.layers, choices, plan.isTrained);
  Module module = privateCopy(plan.module);
  insertProbes(module, plan.layers, choices, outputGains);
  return lower({module, plan.layers, plan.isTrained}, choices);
}

Module fuseConvBn(const Module& module) {
  const c10::NoGradGuard noGrad;
  return freezeAttributes(canonicalCopy(module), {});
}

std::set<std::string> modulePaths(const Module& module) {
  std::set<std::string> paths;
  for (const auto& part : module.named_modules()) paths.insert(part.name);
  for (const auto& method : module.get_methods()) {
    for (const Node* node : allNodes(method.graph())) {
      for (std::string path = pathOf(node); !path.empty(); path = parentPath(path)) paths.insert(path);
    }
  }
  return paths;
}

}  // namespace jitquant::passes
