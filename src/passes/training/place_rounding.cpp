#include "passes/layers/weights.h"
#include "passes/observe/passes.h"
#include "passes/selection/int8_values.h"
#include "passes/training/passes.h"

namespace jitquant::passes {
namespace {

// Stands for the ranges that training has yet to find: -2 to 2.
constexpr QParams kTypicalParams{1.0 / 64, 128};

std::optional<Shape> quantizableWeight(Node* layer, const Settings& settings) {
  if (obstacle(layer) != nullptr || describeLayer(layer, settings).whyUncovered() != nullptr)
    return std::nullopt;
  return hasRole(layer, Role::Recurrent) ? Shape() : matricesOf(layer).front().weight.sizes().vec();
}

class Placer {
 public:
  Placer(const GraphPtr& graph, const SettingsMap& settings, Placements& placements)
      : graph_(graph), settings_(settings), placements_(placements) {}

  void run() {
    for (Node* node : allNodes(graph_)) {
      if (node->hasAttribute(key::site())) placements_.bySite[node->i(key::site())];  // eval mode has it
      if (node->hasAttribute(key::layerObserver())) placeLayer(node);
      for (size_t i = 0; i < node->inputs().size(); ++i) {
        if (node->hasAttribute(key::observer(i))) setParams({node, i}, kTypicalParams);
      }
    }
    const std::vector<Pattern> patterns = matchPatterns(graph_);
    const auto int8Values = findInt8Values(patterns);
    for (const Pattern& pattern : patterns) {
      if (pattern.record->role == Role::PassThrough) continue;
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
    Placement& placement = placements_.bySite[node->i(key::site())];
    placement.op = node->kind();
    return &placement;
  }

  void placeLayer(Node* layer) {
    Placement* placement = placementOf(layer);
    if (placement != nullptr) {
      const std::string& name = layer->s(key::layerObserver());
      placement->layer = name;
      placement->weight = quantizableWeight(layer, placements_.layers.at(name).settings);
      placement->foldsNorm = layer->hasAttribute(key::folded());
    }
    if (placement == nullptr || !placement->weight) setScheme(layer, Scheme::Float);
  }

  void placeOperand(const Pattern& pattern, const Use& use) {
    const std::string path = pathOf(pattern.head);
    if (Placement* placement = placementOf(use.user->kind().is_prim() ? pattern.head : use.user))
      placement->operands.push_back({use.offset, use.user->s(key::observer(use.offset)), path,
                                     settings_.at(path).value_or(Settings())});
  }

  GraphPtr graph_;
  const SettingsMap& settings_;
  Placements& placements_;
};

}  // namespace

void numberSites(const Module& module) {
  int64_t count = 0;
  for (Node* node : allNodes(module)) {
    if (!node->kind().is_prim()) node->i_(key::site(), count++);
  }
}

Placements placeRounding(Module& frozen, const SettingsMap& settings, const ObserverFactory& factory) {
  Placements placements{{}, insertObservers(frozen, settings, factory)};
  for (const GraphPtr& graph : graphsOf(frozen)) {
    removeObservers(frozen, graph, placements.layers);
    Placer(graph, settings, placements).run();
  }
  return placements;
}

}  // namespace jitquant::passes
