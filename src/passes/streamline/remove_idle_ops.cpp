// Each op costs about a microsecond, and stands in the way of fusions.
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

#include "passes/analysis/tensor_facts.h"
#include "passes/analysis/writes.h"
#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"
#include "passes/streamline/passes.h"

namespace jitquant::passes {
namespace {

// The sizes that a view or reshape is given one by one.
c10::ArrayRef<Value*> shapeOf(Node* node) {
  if (node->kind() != aten::view && node->kind() != aten::reshape) return {};
  Node* list = node->input(1)->node();
  return list->kind() == prim::ListConstruct && listLength(list->output()) ? list->inputs()
                                                                           : c10::ArrayRef<Value*>();
}

// Nothing can tell the value from another view of the same elements.
bool isOnlyOperand(const Value* value) {
  return std::ranges::all_of(value->uses(), [](const Use& use) {
    const Symbol kind = use.user->kind();
    return kind.is_aten() && kind != aten::__is__ && kind != aten::__isnot__ && isTensor(use.user->input(0));
  });
}

bool addsZeroToRange(Node* node) {
  if (!isPlainSum(node)) return false;
  const auto zero = constantTensor(node->input(1));
  return node->input(0)->node()->kind() == aten::arange && soleUser(node->input(0)) == node && zero &&
         zero->scalar_type() == at::kLong && constantScalar(node->input(1)) == 0.0;
}

class IdleOps {
 public:
  explicit IdleOps(const GraphPtr& graph) : facts_(graph), written_(writtenTensors(graph)) {}

  void visit(Node* node) {
    if (!hasRole(node, Role::PassThrough) && !hasRole(node, Role::Follower)) return;
    if (written_.contains(node->output()) || written_.contains(node->input(0))) return;
    if (addsZeroToRange(node) ||
        ((isWholeSlice(node) || restatesAttentionShape(node)) && isOnlyOperand(node->output()))) {
      node->output()->replaceAllUsesWith(node->input(0));
    } else if (Value* input = inputBeforeFlattening(node)) {
      node->input(0)->node()->replaceInput(0, input);
      node->output()->replaceAllUsesWith(node->input(0));
      facts_.inherit(node->input(0), node->output());
    }
  }

 private:
  // Tracing follows attention with a reshape to [size(0), -1, queries, value features].
  bool restatesAttentionShape(Node* node) const {
    const auto shape = shapeOf(node);
    Node* attention = node->input(0)->node();
    return attention->kind() == aten::scaled_dot_product_attention && shape.size() == 4 &&
           facts_[node->input(0)].rank == 4 && isSizeOf(shape[0], node->input(0), 0) &&
           constantNumber(shape[1]) == -1.0 && isSizeOf(shape[2], argument(attention, "query"), 2) &&
           isSizeOf(shape[3], argument(attention, "value"), 3);
  }

  // x, if `node` is `linear(x.view(-1, x.size(-1))).view(x.size(0), ..., features)`.
  Value* inputBeforeFlattening(Node* node) const {
    Node* layer = node->input(0)->node();
    if (layer->kind() != aten::linear || !isQuantizedLayer(layer) || soleUser(layer->output()) != node)
      return nullptr;
    const auto shape = shapeOf(node), flat = shapeOf(layer->input(0)->node());
    const auto weight = tensorArgument(layer, "weight");
    if (shape.empty() || flat.size() != 2 || !weight || weight->dim() != 2) return nullptr;
    Value* x = layer->input(0)->node()->input(0);
    if (written_.contains(x) || facts_[x].rank != std::ssize(shape) || !isSizeOf(flat[1], x, -1))
      return nullptr;
    for (int64_t dim = 0; dim + 1 < std::ssize(shape); ++dim) {
      if (!isSizeOf(shape[dim], x, dim)) return nullptr;
    }
    return constantNumber(shape.back()) == static_cast<double>(weight->size(0)) ? x : nullptr;
  }

  Facts facts_;
  std::unordered_set<const Value*> written_;
};

}  // namespace

void removeIdleOps(const GraphPtr& graph) {
  IdleOps ops(graph);
  for (Node* node : allNodes(graph)) ops.visit(node);
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
