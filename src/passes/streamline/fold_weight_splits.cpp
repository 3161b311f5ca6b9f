// nn.MultiheadAttention computes `weight.split([E, 2 * E])` with `E = query.size(-1)`. A call in which E
// is not the weight's width fails at the layer, so the block may take it for that constant.
#include "passes/records/op_table.h"
#include "passes/streamline/passes.h"

namespace jitquant::passes {
namespace {

void foldWidth(Node* layer) {
  Node* unpack = argument(layer, "weight")->node();
  if (unpack->kind() != prim::ListUnpack) return;
  Node* split = unpack->input()->node();
  if (split->kind() != aten::split && split->kind() != aten::split_with_sizes) return;
  const auto weight = constantTensor(split->input(0));
  if (!weight || weight->dim() != 2 || numberArgument(split, "dim") != 0.0) return;
  Node* sizes = split->input(1)->node();
  if (sizes->kind() != prim::ListConstruct || sizes->inputs().empty()) return;
  Value* width = sizes->input(0);
  if (!isSizeOf(width, layer->input(0), -1)) return;

  Block* block = layer->owningBlock();
  const WithInsertPoint guard(block->nodes().front());
  Value* constant = layer->owningGraph()->insertConstant(weight->size(1));
  for (const Use& use : torch::jit::use_list(width->uses())) {
    if (use.user->owningBlock() == block) use.user->replaceInput(use.offset, constant);
  }
}

}  // namespace

void foldWeightSplits(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (node->kind() == aten::linear && hasRole(node, Role::Layer)) foldWidth(node);
  }
}

}  // namespace jitquant::passes
