#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/passes/peephole.h>

#include "passes/canonicalize/passes.h"
#include "passes/ir/calls.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {
namespace {

// Idle dropout returns its input itself, though its schema promises a new tensor.
void removeIdleDropout(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!traitsOf(node).isDropout || node->outputs().size() != 1) continue;
    if (numberArgument(node, "train") == 0.0 || numberArgument(node, "p") == 0.0) {
      node->output()->replaceAllUsesWith(node->input(0));
      node->destroy();
    }
  }
}

}  // namespace

void simplify(const GraphPtr& graph) {
  GraphPtr same = graph;  // torch takes the pointer by reference, but never reseats it
  removeIdleDropout(graph);
  // Each round can decide branches that hide more constants. torch's passes may report a change for
  // ever, so progress is measured in nodes.
  size_t before = 0;
  size_t after = allNodes(graph).size();
  do {
    before = after;
    torch::jit::LowerSimpleTuples(graph);
    foldIdentityTests(graph);
    torch::jit::ConstantPropagation(same, /*ignore_custom_classes=*/true);
    removeIdleDropout(graph);
    torch::jit::PeepholeOptimize(graph, /*disable_shape_peepholes=*/true);
    torch::jit::EliminateDeadCode(graph);
    after = allNodes(graph).size();
  } while (after < before);
}

}  // namespace jitquant::passes
