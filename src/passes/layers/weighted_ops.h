// The weights of layers, recurrent ops and lookups, as chooseSchemes reads and replaces them.
#pragma once

#include "passes/policy/policy.h"

namespace jitquant::passes {

struct Matrix {
  at::Tensor weight;
  std::optional<at::Tensor> bias;
};

inline bool isFloatMatrix(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat && tensor.layout() == at::kStrided && tensor.dim() == 2 &&
         tensor.numel() > 0;
}

// Why the op cannot be quantized, or null.
const char* obstacle(Node* layer);
const char* recurrentObstacle(Node* node);
const char* lookupObstacle(Node* node);

// Of an op without an obstacle. Those of a recurrent op are in the order of jitquant's operators.
std::vector<Matrix> matricesOf(Node* node);
std::vector<Matrix> recurrentMatrices(Node* node);

// These set the op's scheme, and route its weights through prepack and unpack.
void quantizeRecurrent(Node* node, c10::ArrayRef<LayerChoice> choices);
void quantizeLookup(Node* node, const LayerChoice& choice);

// Inserts the packing of a linear layer's weight, and returns the float weight unpacked from it.
Value* insertUnpackedLinear(Graph& graph, const LayerChoice& choice);

// The packed weight that a float one was unpacked from.
Value* packedSourceOf(Value* weight);

}  // namespace jitquant::passes
