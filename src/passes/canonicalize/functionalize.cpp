// torch's RemoveTensorMutation is quadratic in the number of in-place ops, and lets `a += b` take
// the dtype of b. This pass proves the same thing locally, from the op table.
#include <algorithm>

#include "passes/analysis/tensor_facts.h"
#include "passes/canonicalize/passes.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

bool returnsNewTensor(Node* node) {
  const OpRecord* record = findRecord(node);
  return record != nullptr && !record->isView;
}

// Nothing else can name the memory of the tensor that `write` changes.
bool isUnshared(Value* tensor, Node* write) {
  if (tensor->node()->owningBlock() != write->owningBlock() || !returnsNewTensor(tensor->node()))
    return false;
  return std::ranges::all_of(tensor->uses(), [&](const Use& use) {
    return !use.user->isBefore(write) || returnsNewTensor(use.user);
  });
}

bool isInPlaceElementwise(Node* node) {
  const Symbol functional = functionalForm(node->kind());
  return functional != node->kind() && isElementwise(functional) && isTensor(node->input(0));
}

// Otherwise the functional op might give a wider dtype.
bool hasOneDtype(Node* node, const Facts& facts) {
  const std::vector<Value*> tensors = c10::filter(node->inputs(), isTensor);
  return tensors.size() == 1 ||
         std::ranges::all_of(tensors, [&](const Value* input) { return facts.isFloat32At(input, node); });
}

}  // namespace

void functionalize(const Module& module, const GraphPtr& graph) {
  const std::vector<Node*> writes = c10::filter(allNodes(graph), isInPlaceElementwise);
  if (writes.empty()) return;
  StoredValues stored(module, graph);
  Facts facts(graph, &stored);
  for (Node* write : writes) {
    Value* tensor = write->input(0);
    if (!isUnshared(tensor, write) || !hasOneDtype(write, facts)) continue;
    Node* functional = write->replaceWithNewSymbol(functionalForm(write->kind()));
    facts.inherit(functional->output(), write->output());
    write->destroy();
    tensor->replaceAllUsesAfterNodeWith(functional, functional->output());
  }
}

}  // namespace jitquant::passes
