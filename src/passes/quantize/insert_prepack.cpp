#include "passes/records/op_table.h"
#include "passes/passes.h"

namespace jitquant::passes {

void insertPrepack(const GraphPtr& graph) {
  for (Node* layer : allNodes(graph)) {
    if (!hasRole(layer, Role::Layer) || schemeOf(layer) == Scheme::Float) continue;
    // Either dequantize_per_channel(weight, scales, zero_points, axis) or a cast from float16.
    Node* widen = layer->input(1)->node();
    const bool isFp16 = widen->kind() == aten::to;
    const size_t tensors = isFp16 ? 1 : 3;
    const bool isWinograd = layer->hasAttribute(key::winograd());
    const std::string family =
        std::string(findRecord(layer)->kernel) + (isFp16 ? "_fp16" : "") + (isWinograd ? "_winograd" : "");

    const WithInsertPoint guard(layer);
    std::vector<NamedValue> arguments(widen->inputs().begin(), widen->inputs().begin() + tensors);
    if (isWinograd) {
      arguments.insert(arguments.end(), {layer->input(2), layer->namedInput("padding")});
    } else {
      appendInputs(arguments, layer, 2);
    }
    Node* unpack = insertCall(*graph, family + "_unpack", {insertOp(*graph, family + "_prepack", arguments)});
    widen->moveBefore(layer);
    for (size_t i = 0; i < tensors; ++i) widen->replaceInput(i, unpack->output(i));
    layer->replaceInput(2, unpack->output(tensors));
  }
}

}  // namespace jitquant::passes
