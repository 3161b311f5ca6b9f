#include "passes/analysis/writes.h"
#include "passes/fuse/passes.h"

namespace jitquant::passes {

void fuseFeedForward(const GraphPtr& graph) {
  for (Node* down : allNodes(graph)) {
    if (down->kind() != jq::linear_dynamic ||
        textArgument(down, "activation") != kernels::nameOf(kernels::Activation::none))
      continue;
    Node* up = argument(down, "x")->node();
    if (up->kind() != jq::linear_rows || soleUser(up->output()) != down || !isOmitted(up, "residual"))
      continue;
    Arguments arguments{{"up", argument(up, "weight")}, {"down", argument(down, "weight")}};
    arguments.take(up, {"q", "row_params", "activation"})
        .take(down, {"rotate", "shift", "gain", "residual", "bits"});
    replaceWithCall(down, jq::feed_forward, arguments);
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
