#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "passes/records/op_table.h"
#include "passes/passes.h"

namespace jitquant::passes {

void fuseGates(const GraphPtr& graph) {
  for (Node* layer : allNodes(graph)) {
    if (!is(layer, "jitquant::linear_dynamic") || !layer->namedInput("residual")->mustBeNone()) continue;
    Node* move = layer->input(0)->node();
    if (move->kind() != aten::movedim || soleUser(move->output()) != layer ||
        constantNumber(move->input(2)) != -1.0)
      continue;
    Node* product = move->input(0)->node();
    if (product->kind() != aten::mul || !hasRole(product, Role::Follower) ||
        soleUser(product->output()) != move || mayWriteBetween(product, layer))
      continue;
    std::vector<NamedValue> arguments{product->input(0), product->input(1), move->input(1)};
    appendInputs(arguments, layer, 1);
    arguments.pop_back();
    replaceNode(layer, "jitquant::linear_gated", arguments);
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
