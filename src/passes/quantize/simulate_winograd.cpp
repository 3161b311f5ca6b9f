#include "passes/quantize/passes.h"

namespace jitquant::passes {

void simulateWinograd(const GraphPtr& graph) {
  for (Node* layer : allNodes(graph)) {
    if (formatOf(layer) != Format::Winograd) continue;
    const Node* dequantize = layer->input(0)->node();
    Arguments arguments{{"x", layer->input(0)},
                        {"x_scale", argument(dequantize, "scale")},
                        {"x_zero_point", argument(dequantize, "zero_point")}};
    replaceWithCall(layer, jq::conv2d_winograd_simulate,
                    arguments.take(layer, {"weight", "bias", "padding"}));
  }
}

}  // namespace jitquant::passes
