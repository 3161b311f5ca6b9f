#include "passes/passes.h"

namespace jitquant::passes {

void simulateWinograd(const GraphPtr& graph) {
  for (Node* layer : allNodes(graph)) {
    if (!layer->hasAttribute(key::winograd())) continue;
    Node* dequantize = layer->input(0)->node();
    replaceNode(layer, "jitquant::conv2d_winograd_simulate",
                {dequantize->output(), dequantize->input(1), dequantize->input(2), layer->input(1),
                 layer->input(2), layer->namedInput("padding")});
  }
}

}  // namespace jitquant::passes
