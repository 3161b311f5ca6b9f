#include "passes/training/training.h"

namespace jitquant::passes {

void skipFastPaths(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!is(node, "aten::_native_multi_head_attention") &&
        !is(node, "aten::_transformer_encoder_layer_fwd") && !is(node, "aten::_nested_tensor_from_mask")) {
      continue;
    }
    // Each stands in an `if` without an `else`, before the general code.
    Node* branch = node->owningBlock()->owningNode();
    if (branch == nullptr || branch->kind() != prim::If || branch->blocks().front() != node->owningBlock())
      continue;
    const WithInsertPoint guard(branch);
    branch->replaceInput(0, graph->insertConstant(false));
  }
}

}  // namespace jitquant::passes
