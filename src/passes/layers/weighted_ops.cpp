#include "passes/layers/weighted_ops.h"

#include <algorithm>

#include "passes/records/op_table.h"

namespace jitquant::passes {

const char* obstacle(Node* layer) {
  if (!layer->hasAttribute(key::layerObserver())) return "its qconfig is None";
  if (hasRole(layer, Role::Recurrent)) return recurrentObstacle(layer);
  if (hasRole(layer, Role::Lookup)) return lookupObstacle(layer);
  const auto weight = constantTensor(layer->input(1));
  if (!weight) return "its weight is not a constant";
  const auto isConstant = [](const Value* input) { return input->node()->kind() == prim::Constant; };
  if (!std::ranges::all_of(layer->inputs().slice(2), isConstant))
    return "its bias or geometry is not a constant";
  if (weight->scalar_type() != at::kFloat || weight->layout() != at::kStrided) {
    return "its weight is not a dense float32 tensor";
  }
  if (weight->dim() < 2 || weight->numel() == 0) return "its weight is a vector or is empty";
  const auto bias = constantTensor(layer->input(2));
  if (bias && (bias->dim() != 1 || bias->scalar_type() != at::kFloat))
    return "its bias is not a float32 vector";
  return nullptr;
}

std::vector<Matrix> matricesOf(Node* node) {
  if (hasRole(node, Role::Recurrent)) return recurrentMatrices(node);
  if (hasRole(node, Role::Lookup))
    return {{constantTensor(node->input(0)).value_or(at::Tensor()), std::nullopt}};
  return {{constantTensor(node->input(1)).value_or(at::Tensor()), constantTensor(node->input(2))}};
}

Value* insertUnpackedLinear(Graph& graph, const LayerChoice& choice) {
  const IValue weight(choice.weight), bias(choice.bias);
  if (!choice.scales) {
    Value* packed = insertOp(graph, "jitquant::linear_fp16_prepack", {weight, bias});
    Node* parts = insertCall(graph, "jitquant::linear_fp16_unpack", {packed});
    return insertOp(graph, "aten::to", {parts->output(0), IValue(at::kFloat)});
  }
  Value* packed = insertOp(graph, "jitquant::linear_prepack",
                           {weight, IValue(choice.scales), IValue(choice.zeroPoints), bias});
  Node* parts = insertCall(graph, "jitquant::linear_unpack", {packed});
  return insertOp(graph, "jitquant::dequantize_per_channel",
                  {parts->output(0), parts->output(1), parts->output(2), 0});
}

Value* packedSourceOf(Value* weight) {
  while (isTensor(weight)) weight = weight->node()->input(0);
  return weight;
}

}  // namespace jitquant::passes
