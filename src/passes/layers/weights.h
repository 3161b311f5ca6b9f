// The float weights of the ops in a frozen graph: layers, recurrent ops and lookups.
#pragma once

#include <array>

#include "passes/ir/graphs.h"

namespace jitquant::passes {

struct Matrix {
  at::Tensor weight;
  std::optional<at::Tensor> bias;
};

inline bool isFloatMatrix(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat && tensor.layout() == at::kStrided && tensor.dim() == 2 &&
         tensor.numel() > 0;
}

// Why the graph allows the op no quantized form, or null.
const char* obstacle(Node* node);

// Of an op without an obstacle. Those of a recurrent op are in the order of jitquant's operators.
std::vector<Matrix> matricesOf(Node* node);

// The list that an LSTM or a GRU takes. For each layer and direction it has w_ih, w_hh, any b_ih and b_hh,
// and any w_hr. Empty unless all are constants.
std::vector<at::Tensor> recurrentParameters(Node* node);

// The names of a cell's weights, each with that of its bias.
inline constexpr std::array kCellWeights{std::pair("w_ih", "b_ih"), std::pair("w_hh", "b_hh")};

}  // namespace jitquant::passes
