#include "passes/selection/int8_values.h"
#include "passes/passes.h"
#include "passes/training/training.h"
#include "passes/layers/weighted_ops.h"

namespace jitquant::passes {
namespace {

// Stands for the ranges that training has yet to find: -2 to 2.
constexpr QParams kTypicalParams{1.0 / 64, 128};

std::optional<Shape> quantizableWeight(Node* layer) {
  if (obstacle(layer) != nullptr) return std::nullopt;
  const auto weight = constantTensor(layer->input(hasRole(layer, Role::Lookup) ? 0 : 1));
  return weight && !hasRole(layer, Role::Recurrent) ? weight->sizes().vec() : Shape();
}

class Placer {
 public:
  Placer(const GraphPtr& graph, Placements& placements) : graph_(graph), placements_(placements) {}

  void run() {
    for (Node* node : allNodes(graph_)) {
      if (node->hasAttribute(key::site())) placements_[node->i(key::site())];  // eval mode has it
      if (node->hasAttribute(key::layerObserver())) placeLayer(node);
      for (size_t i = 0; i < node->inputs().size(); ++i) {
        if (node->hasAttribute(key::observer(i))) setParams({node, i}, kTypicalParams);
      }
    }
    const std::vector<Pattern> patterns = matchPatterns(graph_);
    const auto int8Values = findInt8Values(patterns);
    for (const Pattern& pattern : patterns) {
      for (const Use& use : pattern.operands()) {
        const bool isLayerInput = use.user == pattern.head && pattern.record->role == Role::Layer;
        if (paramsOf(use) && (isLayerInput || int8Values.contains(usedValue(use))))
          placeOperand(pattern, use);
      }
    }
  }

 private:
  // Null for an op that only eval mode has.
  Placement* placementOf(Node* node) {
    if (!node->hasAttribute(key::site())) return nullptr;
    Placement& placement = placements_[node->i(key::site())];
    placement.op = node->kind();
    return &placement;
  }

  void placeLayer(Node* layer) {
    Placement* placement = placementOf(layer);
    if (placement != nullptr) {
      placement->layer = layer->s(key::layerObserver());
      placement->weight = quantizableWeight(layer);
      placement->foldsNorm = layer->hasAttribute(key::folded());
    }
    if (placement == nullptr || !placement->weight) setScheme(layer, Scheme::Float);
  }

  void placeOperand(const Pattern& pattern, const Use& use) {
    if (Placement* placement = placementOf(use.user->kind().is_prim() ? pattern.head : use.user))
      placement->operands.push_back(
          {use.offset, use.user->s(key::observer(use.offset)), pathOf(pattern.head)});
  }

  GraphPtr graph_;
  Placements& placements_;
};

}  // namespace

void numberSites(const Module& module) {
  int64_t count = 0;
  for (const GraphPtr& graph : graphsOf(module)) {
    for (Node* node : allNodes(graph)) {
      if (!node->kind().is_prim()) node->i_(key::site(), count++);
    }
  }
}

Placements placeRounding(Module& frozen, const ObserverFactory& factory) {
  insertObservers(frozen, factory);
  Placements placements;
  for (const GraphPtr& graph : graphsOf(frozen)) {
    removeObservers(frozen, graph);
    Placer(graph, placements).run();
  }
  return placements;
}

}  // namespace jitquant::passes
