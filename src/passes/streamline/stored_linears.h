#pragma once

#include "passes/ir/annotations.h"
#include "passes/ir/modules.h"
#include "passes/layers/weights.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {

// A linear layer that is to be quantized, and whose rows can be regrouped.
struct StoredLinear : Matrix {
  Node* node;
};

// In execution order, method by method.
inline std::vector<StoredLinear> storedLinears(const Module& module) {
  std::vector<StoredLinear> layers;
  for (Node* node : allNodes(module)) {
    if (node->kind() != aten::linear || !hasRole(node, Role::Layer) || !isQuantizedLayer(node)) continue;
    const auto weight = tensorArgument(node, "weight"), bias = tensorArgument(node, "bias");
    if (!weight || !isFloatMatrix(*weight)) continue;
    const bool hasBiasPerRow =
        bias && bias->dtype() == weight->dtype() && bias->sizes() == weight->sizes().slice(0, 1);
    if (hasBiasPerRow || isOmitted(node, "bias")) layers.push_back({{*weight, bias}, node});
  }
  return layers;
}

// Inserts a layer with the input and the annotations of `like`.
inline Node* insertLinearLike(Node* like, const Matrix& matrix) {
  Node* layer = insertCall(*like->owningGraph(), aten::linear,
                           {{"input", like->input(0)}, {"weight", matrix.weight}, {"bias", matrix.bias}});
  layer->copyAttributes(*like);
  layer->setSourceRange(like->sourceRange());
  return layer;
}

}  // namespace jitquant::passes
