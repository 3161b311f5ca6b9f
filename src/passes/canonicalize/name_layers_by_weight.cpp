#include "passes/canonicalize/passes.h"
#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {

void nameLayersByWeight(const Module& module, const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!hasRole(node, Role::Layer)) continue;
    const auto weight = findAttribute(module, argument(node, "weight")->node());
    const std::string path = pathOf(node);
    if (weight && (path.empty() || weight->owner.path.starts_with(path + "."))) {
      node->s_(key::path(), weight->owner.path);
    }
  }
}

}  // namespace jitquant::passes
