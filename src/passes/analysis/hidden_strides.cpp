#include "passes/analysis/hidden_strides.h"

#include <algorithm>

#include "passes/analysis/writes.h"
#include "passes/records/op_table.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {
namespace {

// Its result is laid out in the same way whatever the strides of its inputs.
bool ignoresStrides(Node* node) {
  if (node->kind() == prim::dtype || node->kind() == aten::sum) return true;
  const OpRecord* record = findRecord(node);
  if (record == nullptr) return false;
  if (node->kind() == aten::contiguous) return numberArgument(node, "memory_format") == 0.0;
  return record->role == Role::Query || record->layout == Layout::Contiguous;
}

// The strides of its inputs can reach those of its results, but not their values.
bool passesStridesOn(Node* node) {
  if (const OpRecord* record = findRecord(node))
    return record->isView || record->layout == Layout::Elementwise || record->role == Role::Join;
  const c10::FunctionSchema* schema = node->maybeSchema();
  return traitsOf(node).passesStridesOn && (schema == nullptr || !schema->is_mutable());
}

}  // namespace

std::unordered_set<const Value*> tensorsWithHiddenStrides(const GraphPtr& graph) {
  const auto written = writtenTensors(graph);
  std::unordered_set<const Value*> hidden;
  const auto isHidden = [&](const Value* value) { return hidden.contains(value); };
  const auto hides = [&](const Use& use) {
    if (use.user->kind() == prim::Return) {
      Node* owner = use.user->owningBlock()->owningNode();
      return owner != nullptr && owner->kind() == prim::If && isHidden(owner->output(use.offset));
    }
    if (use.user->kind() == aten::contiguous && written.contains(use.user->output())) return false;
    return ignoresStrides(use.user) ||
           (passesStridesOn(use.user) && std::ranges::all_of(use.user->outputs(), isHidden));
  };
  const auto visit = [&](const auto& self, Block* block) -> void {
    for (Node* node : block->nodes().reverse()) {
      for (const Value* output : node->outputs()) {
        if (!written.contains(output) && std::ranges::all_of(output->uses(), hides)) hidden.insert(output);
      }
      for (Block* inner : node->blocks()) self(self, inner);
    }
  };
  visit(visit, graph->block());
  return hidden;
}

}  // namespace jitquant::passes
