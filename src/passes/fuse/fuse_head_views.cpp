#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "passes/passes.h"

namespace jitquant::passes {
namespace {

bool swapsTokensAndHeads(const Node* node) {
  if (node->kind() == aten::permute) {
    const auto order = torch::jit::toIValue(node->input(1));
    return order && order->toIntVector() == std::vector<int64_t>{0, 2, 1, 3};
  }
  return node->kind() == aten::transpose &&
         ((constantNumber(node->input(1)) == 1 && constantNumber(node->input(2)) == 2) ||
          (constantNumber(node->input(1)) == 2 && constantNumber(node->input(2)) == 1));
}

bool slicesFeatures(const Node* node) {
  return node->kind() == aten::slice && isTensor(node->output()) && constantNumber(node->input(1)) == -1 &&
         constantNumber(node->input(2)) && constantNumber(node->input(4)) == 1;
}

// Whether `second` alone reads the result of `first`, and can take over its work.
bool leadsOnlyTo(Node* first, Node* second) {
  return soleUser(first->output()) == second && !mayWriteBetween(first, second);
}

void fuseSplit(Node* swap, Node* attention) {
  if (!swapsTokensAndHeads(swap) || soleUser(swap->output()) != attention) return;
  Node* reshape = swap->input(0)->node();
  if (reshape->kind() != aten::reshape || !leadsOnlyTo(reshape, swap)) return;
  std::vector<NamedValue> arguments{reshape->input(0), reshape->input(1)};
  if (Node* slice = reshape->input(0)->node(); slicesFeatures(slice) && leadsOnlyTo(slice, reshape))
    arguments = {slice->input(0), reshape->input(1), slice->input(2), slice->input(3)};
  const WithInsertPoint guard(reshape);
  swap->output()->replaceAllUsesWith(insertOp(*swap->owningGraph(), "jitquant::split_heads", arguments));
}

void fuseMerge(Node* attention) {
  Node* swap = soleUser(attention->output());
  if (swap == nullptr || !swapsTokensAndHeads(swap)) return;
  Node* reshape = soleUser(swap->output());
  if (reshape == nullptr || reshape->kind() != aten::reshape || !leadsOnlyTo(swap, reshape)) return;
  // The fused view has no record in autograd, so it must not reach the caller.
  const Node* reader = soleUser(reshape->output());
  if (reader == nullptr || !(is(reader, "jitquant::linear_dynamic") || is(reader, "jitquant::linear_fp16")))
    return;
  replaceNode(reshape, "jitquant::merge_heads", {attention->output(), reshape->input(1)});
}

}  // namespace

void fuseHeadViews(const GraphPtr& graph) {
  std::vector<Node*> nodes = allNodes(graph);
  std::erase_if(nodes, [](const Node* node) { return !is(node, "jitquant::attention"); });
  for (Node* attention : nodes) {
    for (const size_t operand : {0, 1, 2}) fuseSplit(attention->input(operand)->node(), attention);
    fuseMerge(attention);
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
