#include "passes/pipeline.h"

#include <c10/core/GradMode.h>

#include "passes/passes.h"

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
  simplify(graph);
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
  inlineCalls(module);
  fixEvalMode(module);
  for (const GraphPtr& graph : graphsOf(module)) canonicalize(module, graph);
  return module;
}

void copyRequiresGrad(const Module& source, const Module& target) {
  for (const auto& [path, parameter] : source.named_parameters()) {
    if (const auto copy = findAttribute(target, path))
      copy->value().toTensor().set_requires_grad(parameter.requires_grad());
  }
}

// Leaves annotations in the place of observers or fake quantizers. Returns whether it was the latter.
bool undoPrepare(const Module& module) {
  const bool isTrained = module.attr(kObservers).toModule().hasattr(kBatchNormFrozen);
  for (const GraphPtr& graph : graphsOf(module)) {
    if (isTrained) removeWeightQuantizers(module, graph);
    removeObservers(module, graph);
  }
  if (isTrained) {
    fixEvalMode(module);
  } else {
    restoreInitialState(module);
  }
  return isTrained;
}

// Rewrites of the frozen float graph that leave less to compute, and more to fuse.
void streamline(const GraphPtr& graph) {
  lowerSizeArithmetic(graph);
  foldWeightSplits(graph);
  simplify(graph);
  recognizeGelu(graph);
  removeIdleOps(graph);
  relaxLayouts(graph);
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

}  // namespace

Module prepare(const Module& module, const ObserverFactory& factory) {
  const c10::NoGradGuard noGrad;
  Module prepared = canonicalCopy(module);
  for (const GraphPtr& graph : graphsOf(prepared)) {
    expandFusedTransformers(prepared, graph, factory);
    markFloatOps(graph, factory);
  }
  saveInitialState(prepared);
  insertObservers(prepared, factory);
  return prepared;
}

Module prepareQat(const Module& module, const ObserverFactory& observers,
                  const QuantizerFactory& quantizers) {
  const c10::NoGradGuard noGrad;
  checkTrainableModel(module);
  Module prepared = privateCopy(module);
  inlineCalls(prepared);
  for (const GraphPtr& graph : graphsOf(prepared)) {
    skipFastPaths(graph);
    simplify(graph);
    canonicalize(prepared, graph);
    expandFusedTransformers(prepared, graph, observers);
    markFloatOps(graph, observers);
  }
  numberSites(prepared);
  // Placement is decided on the graphs that convert will see.
  const Module evalCopy = privateCopy(prepared);
  fixEvalMode(evalCopy);
  Module frozen = frozenForm(evalCopy, {});
  insertFakeQuantizers(prepared, placeRounding(frozen, observers), quantizers);
  makeBatchNormFreezable(prepared);
  copyRequiresGrad(module, prepared);
  return prepared;
}

Module convert(const Module& prepared, const Chooser& chooser, bool debug,
               const std::vector<std::string>& preserved) {
  TORCH_CHECK_VALUE(!prepared.hasattr(kLayerNotes), "the model is already quantized.");
  TORCH_CHECK_VALUE(
      prepared.hasattr(kObservers),
      "the model is not prepared. Convert the module that prepare_jit or prepare_dynamic_jit returns.");
  const c10::NoGradGuard noGrad;
  const Module copy = privateCopy(prepared);
  const bool isTrained = undoPrepare(copy);

  Module module = frozenForm(copy, preserved);
  const Module observers = copy.attr(kObservers).toModule();
  if (!isTrained) splitOverlappingLayers(module);
  mergeSiblingLayers(module, observers, chooser);
  // No constant folding from here on: it would turn quantized weights back into float ones.
  chooseSchemes(module, observers, chooser);
  for (const GraphPtr& graph : graphsOf(module)) {
    if (!debug) fuseAttention(graph);
    if (isTrained) {
      keepAttentionFloat(graph);
      clampToTrainedLevels(graph, observers);
    }
    restoreLayouts(graph);
    lowerPointwiseConvs(graph);
    (isTrained ? insertTrainedQuantDequant : insertQuantDequant)(graph);
    insertPrepack(graph);
    if (debug) {
      simulateWinograd(graph);
      continue;
    }
    fuse(graph);
    fuseRecurrent(graph);
    fuseLookups(graph);
    fuseLayerNorm(graph);
    fuseInputQuantization(graph);
    fuseGates(graph);
    fuseFeedForward(graph);
    fuseHeadViews(graph);
  }
  foldPrepack(module);
  for (const GraphPtr& graph : graphsOf(module)) finalize(graph);
  return module;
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
      const std::string path = pathOf(node);
      for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
        paths.insert(path.substr(0, dot));
      }
      paths.insert(path);
    }
  }
  return paths;
}

}  // namespace jitquant::passes
