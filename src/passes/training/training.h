// The passes of quantization-aware training, in the order that pipeline.cpp runs them.
#pragma once

#include <map>

#include "passes/policy/policy.h"

namespace jitquant::passes {

// A buffer of kObservers, which only a trainable model has.
inline constexpr const char* kBatchNormFrozen = "batch_norm_frozen";

namespace key {
// Tells an op from all others of the model, and is the same in a copy of the model.
inline Symbol site() { return Symbol::attr("site"); }
// How many batch norms may still be folded into a layer: as many as its weight was trained with.
inline Symbol normsToFold() { return Symbol::attr("norms_to_fold"); }
}  // namespace key

using Interval = std::pair<double, double>;
using Shape = std::vector<int64_t>;

// Fake quantizers are modules.
struct QuantizerFactory {
  // `forward(x)` rounds a dynamic input. `round_weight(w)`, `round_weights(list)` and
  // `round_folded(w, variance, eps, gamma)` round weights. `weight` is the shape, empty for a recurrent op,
  // and absent if the weight cannot be quantized.
  std::function<Module(const std::string& path, const std::string& op, int64_t channelAxis,
                       const std::optional<Shape>& weight)>
      layer;
  // `forward(x)` rounds x. `bounds` are known if it comes from an op such as sigmoid.
  std::function<Module(const std::string& path, const std::optional<Interval>& bounds)> activation;
};

// What the converted model will round at one op. The names are those of its observers.
struct Placement {
  struct Operand {
    size_t offset;  // for a cat, in its list
    std::string name, path;
  };

  Symbol op;
  std::vector<Operand> operands;
  std::optional<std::string> layer;
  std::optional<Shape> weight;
  bool foldsNorm = false;
};
using Placements = std::map<int64_t, Placement>;  // by site

// ---- prepare

// As checkFloatModel, but in any mode, and there must be parameters.
void checkTrainableModel(const Module& module);

// Leaves torch's transformer modules only the code that they train with. In eval mode they would call
// fused ops instead, which have neither gradients nor the trained quantizers.
void skipFastPaths(const GraphPtr& graph);

void numberSites(const Module& module);

// Observes a frozen copy of the model in eval mode as prepare does, and keeps the uses that will be
// read as uint8.
Placements placeRounding(Module& frozen, const ObserverFactory& factory);

void insertFakeQuantizers(Module& module, const Placements& placements, const QuantizerFactory& factory);

// Lets kBatchNormFrozen overrule the training flag of each batch norm that has running statistics.
void makeBatchNormFreezable(Module& module);

// ---- convert

// In execution order.
inline std::vector<std::pair<Use, QParams>> usesWithParams(const GraphPtr& graph) {
  std::vector<std::pair<Use, QParams>> uses;
  for (Node* node : allNodes(graph)) {
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (const auto params = paramsOf({node, i})) uses.emplace_back(Use(node, i), *params);
    }
  }
  return uses;
}

// Leaves only the calls that removeObservers understands.
void removeWeightQuantizers(const Module& module, const GraphPtr& graph);

// Clamps the uses whose quantizer had fewer levels than uint8.
void clampToTrainedLevels(const GraphPtr& graph, const Module& quantizers);

// As insertQuantDequant, but each use is rounded just as it was in training, whether or not that pays.
void insertTrainedQuantDequant(const GraphPtr& graph);

// Training did not round the operands of attention.
void keepAttentionFloat(const GraphPtr& graph);

}  // namespace jitquant::passes
