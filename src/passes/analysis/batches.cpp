#include "passes/analysis/batches.h"

#include <algorithm>

#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

bool alwaysRaises(Block* block) {
  return std::ranges::any_of(block->nodes(),
                             [](const Node* node) { return node->kind() == prim::RaiseException; });
}

// Whether `query` is the `x.dim()` of an `if x.dim() != rank: raise` that runs whenever `where` does.
bool assertsRank(const Node* query, int64_t rank, const Node* where) {
  if (query->kind() != aten::dim) return false;
  return std::ranges::any_of(query->output()->uses(), [&](const Use& compared) {
    Node* test = compared.user;
    if (test->kind() != aten::eq && test->kind() != aten::ne) return false;
    if (constantNumber(test->input(1 - compared.offset)) != static_cast<double>(rank)) return false;
    return std::ranges::any_of(test->output()->uses(), [&](const Use& decided) {
      Node* branch = decided.user;
      return branch->kind() == prim::If && alwaysRaises(branch->blocks()[test->kind() == aten::ne ? 0 : 1]) &&
             (branch->owningBlock() == where->owningBlock() || where->isDominatedBy(branch));
    });
  });
}

}  // namespace

bool keepsRank(Node* node) {
  return node->kind() == aten::batch_norm || hasRole(node, Role::Layer) || hasRole(node, Role::Clamp);
}

bool isConvolution(const Node* node) { return layerKindOf(node->kind()) == LayerKind::Convolution; }

int64_t rankOfBatch(const Node* conv) {
  return std::ranges::find(allRecords(), conv->kind(), &OpRecord::op)->spatialDims + 2;
}

Value* beforeConvolutions(Value* value) {
  while (isConvolution(value->node())) value = value->node()->input(0);
  return value;
}

bool demandsBatch(Node* conv) {
  if (conv->hasAttribute(batchedKey())) return true;
  const int64_t rank = rankOfBatch(conv);
  for (Value* value = conv->output();; value = value->node()->input(0)) {
    const auto isAsserted = [&](const Use& use) { return assertsRank(use.user, rank, conv); };
    if (std::ranges::any_of(value->uses(), isAsserted)) return true;
    if (!keepsRank(value->node())) return false;
  }
}

}  // namespace jitquant::passes
