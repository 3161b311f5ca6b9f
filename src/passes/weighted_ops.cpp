#include "passes/weighted_ops.h"

namespace jitquant::passes {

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
