#include "passes/canonicalize/passes.h"

namespace jitquant::passes {

void foldTrainingFlags(const Module& module, const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (node->kind() != prim::GetAttr || node->s(c10::attr::name) != "training") continue;
    if (const auto flag = findAttribute(module, node)) {
      const WithInsertPoint guard(node);
      node->output()->replaceAllUsesWith(graph->insertConstant(flag->value()));
    }
  }
}

}  // namespace jitquant::passes
