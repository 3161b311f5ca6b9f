#include "passes/canonicalize/passes.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

bool keepsRank(Node* node) {
  return node->kind() == aten::batch_norm || hasRole(node, Role::Layer) || hasRole(node, Role::Clamp);
}

}  // namespace

void hoistRankQueries(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (node->kind() != aten::dim) continue;
    for (Node* source = node->input()->node(); keepsRank(source); source = node->input()->node()) {
      node->replaceInput(0, source->input(0));
      if (hasRole(source, Role::Layer)) break;
    }
  }
}

}  // namespace jitquant::passes
