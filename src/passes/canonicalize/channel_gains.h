// What the passes that fold a gain for each output channel into a layer's weight share.
#pragma once

#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {

// A transposed convolution's weight has the output channels second, and per group. With several groups, one
// slice and one int8 scale serve a channel of each.
inline bool hasSlicePerChannel(Node* layer) {
  return findRecord(layer)->channelAxis == 0 || numberArgument(layer, "groups") == 1.0;
}

// The shape in which a vector of gains multiplies the layer's weight.
inline std::vector<int64_t> shapeOfGains(Node* layer, int64_t weightRank) {
  std::vector<int64_t> shape(weightRank, 1);
  shape[findRecord(layer)->channelAxis] = -1;
  return shape;
}

// For the report.
inline void noteFolded(Node* layer, const Node* op) {
  const std::string earlier = layer->hasAttribute(key::folded()) ? layer->s(key::folded()) + " " : "";
  layer->s_(key::folded(), earlier + functionalForm(op->kind()).toUnqualString());
}

}  // namespace jitquant::passes
