// A dynamic or fp16 convolution is pointwise, so it is a linear layer over the channels of each pixel.
#include "passes/quantize/passes.h"

namespace jitquant::passes {
namespace {

Node* replaceWithLinearOfPixels(Node* conv, int64_t channelDim) {
  Value* pixels = nullptr;
  {
    const WithInsertPoint guard(conv);
    pixels = insertAten(*conv->owningGraph(), aten::movedim, {conv->input(0), channelDim, -1});
  }
  Arguments arguments{{"input", pixels},
                      {"weight", tensorArgument(conv, "weight").value_or(at::Tensor()).flatten(1)}};
  return replaceWithCall(conv, aten::linear, arguments.take(conv, {"bias"}));
}

}  // namespace

void lowerPointwiseConvs(const GraphPtr& graph, Selection& selection) {
  for (Pattern& pattern : selection.patterns) {
    if (pattern.record->spatialDims == 0 || schemeOf(pattern.head) == Scheme::Static) continue;
    const int64_t channelDim = -1 - pattern.record->spatialDims;
    pattern.head = replaceWithLinearOfPixels(pattern.head, channelDim);
    pattern.record = findRecord(pattern.head);
    if (pattern.activation == nullptr) pattern.output = pattern.head->output();
    const WithInsertPoint guard(pattern.output->node()->next());
    Value* images = insertAten(*graph, aten::movedim, {pattern.output, -1, channelDim});
    pattern.output->replaceAllUsesAfterNodeWith(images->node(), images);
  }
}

}  // namespace jitquant::passes
