#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "passes/passes.h"

namespace jitquant::passes {

// linear_dynamic(linear_rows(q, row_params, up, activation, None), down, rotate, shift, gain, "none",
// residual)
void fuseFeedForward(const GraphPtr& graph) {
  for (Node* down : allNodes(graph)) {
    if (!is(down, "jitquant::linear_dynamic") ||
        torch::jit::constant_as<std::string>(down->input(5)) != "none")
      continue;
    Node* up = down->input(0)->node();
    if (!is(up, "jitquant::linear_rows") || soleUser(up->output()) != down || !up->input(4)->mustBeNone())
      continue;
    replaceNode(down, "jitquant::feed_forward",
                {up->input(0), up->input(1), up->input(2), up->input(3), down->input(2), down->input(3),
                 down->input(4), down->input(1), down->input(6)});
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
