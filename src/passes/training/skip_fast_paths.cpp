#include "passes/records/op_traits.h"
#include "passes/training/passes.h"

namespace jitquant::passes {

void skipFastPaths(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!traitsOf(node).isFastPath) continue;
    // Each stands in an `if` without an `else`, before the general code.
    Node* branch = node->owningBlock()->owningNode();
    if (branch == nullptr || branch->kind() != prim::If || branch->blocks().front() != node->owningBlock())
      continue;
    const WithInsertPoint guard(branch);
    branch->replaceInput(0, graph->insertConstant(false));
  }
}

}  // namespace jitquant::passes
