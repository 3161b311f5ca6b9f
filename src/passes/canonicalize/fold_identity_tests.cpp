// Scripted attention asks `query is key` to choose how to cut its weight.
#include <map>

#include "passes/canonicalize/passes.h"

namespace jitquant::passes {
namespace {

// Results of a branch that are one tensor on either side become one value.
void mergeEqualResults(Node* branch) {
  std::map<std::pair<Value*, Value*>, Value*> seen;
  for (Value* result : branch->outputs()) {
    if (!isTensor(result)) continue;
    const auto side = [&](size_t index) { return branch->blocks()[index]->outputs()[result->offset()]; };
    const auto [entry, isNew] = seen.try_emplace({side(0), side(1)}, result);
    if (!isNew) result->replaceAllUsesWith(entry->second);
  }
}

}  // namespace

void foldIdentityTests(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (node->kind() == prim::If) mergeEqualResults(node);
    if (node->kind() != aten::__is__ && node->kind() != aten::__isnot__) continue;
    if (node->input(0) != node->input(1) || !isTensor(node->input(0))) continue;
    const WithInsertPoint guard(node);
    node->output()->replaceAllUsesWith(graph->insertConstant(node->kind() == aten::__is__));
  }
}

}  // namespace jitquant::passes
