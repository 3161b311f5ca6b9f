// A dynamic convolution is pointwise, so it is a linear layer over the channels of each pixel.
#include "passes/passes.h"
#include "passes/selection/patterns.h"

namespace jitquant::passes {

void lowerPointwiseConvs(const GraphPtr& graph) {
  for (const Pattern& pattern : matchPatterns(graph)) {
    Node* conv = pattern.head;
    if (pattern.record->role != Role::Layer || conv->kind() == aten::linear ||
        schemeOf(conv) != Scheme::Dynamic)
      continue;
    const int64_t channelDim = conv->kind() == aten::conv1d ? -2 : (conv->kind() == aten::conv2d ? -3 : -4);
    Value* pixels = nullptr;
    {
      const WithInsertPoint guard(conv);
      pixels = insertOp(*graph, "aten::movedim", {conv->input(0), channelDim, -1});
    }
    Node* linear = replaceNode(conv, "aten::linear", {pixels, conv->input(1), conv->input(2)});
    Value* result = pattern.activation != nullptr ? pattern.output : linear->output();
    const WithInsertPoint guard(result->node()->next());
    Value* images = insertOp(*graph, "aten::movedim", {result, -1, channelDim});
    result->replaceAllUsesAfterNodeWith(images->node(), images);
  }
}

}  // namespace jitquant::passes
