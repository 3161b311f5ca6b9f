#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>

#include "passes/fuse/passes.h"

namespace jitquant::passes {
namespace {

bool loops(Node* node) {
  return node->kind() == prim::Loop || std::ranges::any_of(node->blocks(), [](Block* block) {
           return std::ranges::any_of(allNodes(block), loops);
         });
}

// torch's interpreter emits a node with one result in the middle of its user's arguments. If that node
// loops over a value that is also an earlier argument, the value is released in the first iteration.
void keepLoopsInPlace(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (node->outputs().size() != 1 || !loops(node)) continue;
    graph->create(jq::sequence_point, 0)->insertAfter(node);
  }
}

}  // namespace

void finalize(const GraphPtr& graph) {
  torch::jit::EliminateDeadCode(graph);
  keepLoopsInPlace(graph);
  for (Node* node : allNodes(graph)) {
    // The list before a cat is the only prim node that has annotations.
    if (node->kind().is_prim() && node->kind() != prim::ListConstruct) continue;
    for (const Symbol name : node->attributeNames()) {
      // The only attribute that torch itself puts on an operator.
      if (name != c10::attr::warn_id) node->removeAttribute(name);
    }
  }
}

}  // namespace jitquant::passes
