#include "passes/observe/passes.h"

namespace jitquant::passes {

void markFloatOps(const GraphPtr& graph, const SettingsMap& settings) {
  for (Node* node : allNodes(graph)) {
    if (!node->kind().is_prim() && !settings.quantizesOpsAt(pathOf(node))) node->i_(key::staysFloat(), 1);
  }
}

}  // namespace jitquant::passes
