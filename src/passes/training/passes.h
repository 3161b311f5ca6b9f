// The passes of quantization-aware training.
#pragma once

#include <map>

#include "passes/layers/ranges.h"
#include "passes/observe/saved_layers.h"
#include "passes/policy/observers.h"

namespace jitquant::passes {

// What the converted model will round at one op. The names are those of its observers.
struct Placement {
  struct Operand {
    size_t offset;  // for a cat, in its list
    std::string name, path;
    Settings settings;
  };

  Symbol op;
  std::vector<Operand> operands;
  std::optional<std::string> layer;
  // Absent if the layer will stay in float.
  std::optional<Shape> weight;
  bool foldsNorm = false;
};

struct Placements {
  std::map<int64_t, Placement> bySite;
  ObservedLayers layers;
};

// ---- prepare

// Leaves torch's transformer modules only the code that they train with. In eval mode they would call
// fused ops instead, which have neither gradients nor the trained quantizers.
void skipFastPaths(const GraphPtr& graph);

// Annotates each op with a number, by which it can be found in a copy of the model.
void numberSites(const Module& module);

// Observes a frozen copy of the model in eval mode as prepare does, and keeps the uses that will be
// read as uint8.
Placements placeRounding(Module& frozen, const SettingsMap& settings, const ObserverFactory& factory);

void insertFakeQuantizers(Module& module, const Placements& placements, const QuantizerFactory& factory);

// Lets kBatchNormFrozen overrule the training flag of each batch norm that has running statistics.
void makeBatchNormFreezable(Module& module);

// ---- analyze

// Leaves only the calls that removeObservers understands.
void removeWeightQuantizers(const Module& module, const GraphPtr& graph);

// Clamps the uses whose quantizer had fewer levels than uint8.
void clampToTrainedLevels(const GraphPtr& graph, const Ranges& ranges);

}  // namespace jitquant::passes
