#include "passes/canonicalize/passes.h"

namespace jitquant::passes {

bool foldTrainingFlag(const Module& module, Node* node) {
  if (node->kind() != prim::GetAttr || node->s(c10::attr::name) != "training") return false;
  const auto flag = findAttribute(module, node);
  if (!flag) return false;
  const WithInsertPoint guard(node);
  node->output()->replaceAllUsesWith(node->owningGraph()->insertConstant(flag->value()));
  node->destroy();
  return true;
}

void foldTrainingFlags(const Module& module, const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) foldTrainingFlag(module, node);
}

}  // namespace jitquant::passes
