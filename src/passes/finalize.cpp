#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "passes/passes.h"

namespace jitquant::passes {

void finalize(const GraphPtr& graph) {
  torch::jit::EliminateDeadCode(graph);
  for (Node* node : allNodes(graph)) {
    if (node->kind().is_prim()) continue;
    for (const Symbol name : node->attributeNames()) {
      // The only attribute that torch itself puts on an operator.
      if (name != c10::attr::warn_id) node->removeAttribute(name);
    }
  }
}

}  // namespace jitquant::passes
