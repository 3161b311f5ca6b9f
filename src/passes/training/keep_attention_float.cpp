#include "passes/training/training.h"

namespace jitquant::passes {

void keepAttentionFloat(const GraphPtr& graph) {
  constexpr size_t kInt8Input = 6;
  for (Node* node : allNodes(graph)) {
    if (!is(node, "jitquant::attention")) continue;
    const WithInsertPoint guard(node);
    node->replaceInput(kInt8Input, graph->insertConstant(false));
  }
}

}  // namespace jitquant::passes
