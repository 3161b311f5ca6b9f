#include "passes/analysis/writes.h"
#include "passes/fuse/passes.h"

namespace jitquant::passes {

void fuseGates(const GraphPtr& graph) {
  for (Node* layer : allNodes(graph)) {
    if (layer->kind() != jq::linear_dynamic || !isOmitted(layer, "residual")) continue;
    Node* move = argument(layer, "x")->node();
    if (move->kind() != aten::movedim || soleUser(move->output()) != layer ||
        numberArgument(move, "destination") != -1.0)
      continue;
    Node* product = move->input(0)->node();
    if (product->kind() != aten::mul || !hasRole(product, Role::Follower) ||
        soleUser(product->output()) != move || mayWriteBetween(product, layer))
      continue;
    Arguments arguments{
        {"x", product->input(0)}, {"gate", product->input(1)}, {"dim", argument(move, "source")}};
    replaceWithCall(layer, jq::linear_gated, arguments.takeShared(layer, jq::linear_gated));
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
