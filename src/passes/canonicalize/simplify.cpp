#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/passes/peephole.h>

#include <algorithm>

#include "passes/analysis/writes.h"
#include "passes/canonicalize/passes.h"
#include "passes/ir/calls.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {
namespace {

// Idle dropout returns its input itself.
void removeIdleDropout(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!traitsOf(node).isDropout || node->outputs().size() != 1) continue;
    if (numberArgument(node, "train") == 0.0 || numberArgument(node, "p") == 0.0) {
      node->output()->replaceAllUsesWith(node->input(0));
      node->destroy();
    }
  }
}

// torch's passes may report a change for ever, so progress is measured in ops.
template <class Step>
bool removesOps(const GraphPtr& graph, Step step) {
  const auto count = [&] {
    return std::ranges::count_if(allNodes(graph),
                                 [](const Node* node) { return node->kind() != prim::Constant; });
  };
  const auto before = count();
  step();
  return count() < before;
}

}  // namespace

void foldConstants(const GraphPtr& graph) {
  GraphPtr same = graph;  // torch takes the pointer by reference, but never reseats it
  // If it changes anything, it drops dead code itself.
  if (!torch::jit::ConstantPropagation(same, /*ignore_custom_classes=*/true)) removeUnusedOps(graph);
}

// Each round can decide branches that hide more constants. The peepholes analyze aliases four times, so they
// wait until nothing else is left to do.
void simplify(const GraphPtr& graph) {
  removeIdleDropout(graph);
  declareAliases(graph);
  const auto fold = [&] {
    removeIdleDropout(graph);
    torch::jit::LowerSimpleTuples(graph->block());
    foldIdentityTests(graph);
    removeUnusedOps(graph);
    foldConstants(graph);
  };
  const auto applyPeepholes = [&] {
    protectRankChecks(graph);
    torch::jit::PeepholeOptimize(graph, /*disable_shape_peepholes=*/true);
  };
  while (removesOps(graph, fold) || removesOps(graph, applyPeepholes)) {
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
