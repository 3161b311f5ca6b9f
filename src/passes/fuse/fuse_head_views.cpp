#include <torch/csrc/jit/ir/constants.h>

#include "passes/analysis/writes.h"
#include "passes/fuse/passes.h"

namespace jitquant::passes {
namespace {

bool swapsTokensAndHeads(const Node* node) {
  if (node->kind() == aten::permute) {
    const auto order = torch::jit::toIValue(argument(node, "dims"));
    return order && order->toIntVector() == std::vector<int64_t>{0, 2, 1, 3};
  }
  return isTranspose(node, 1, 2);
}

bool slicesFeatures(const Node* node) {
  return node->kind() == aten::slice && isTensor(node->output()) && numberArgument(node, "dim") == -1 &&
         numberArgument(node, "start") && numberArgument(node, "step") == 1;
}

// Whether `second` alone reads the result of `first`, and can take over its work.
bool leadsOnlyTo(Node* first, Node* second) {
  return soleUser(first->output()) == second && !mayWriteBetween(first, second);
}

void fuseSplit(Node* swap, Node* attention) {
  if (!swapsTokensAndHeads(swap) || soleUser(swap->output()) != attention) return;
  Node* reshape = swap->input(0)->node();
  if (reshape->kind() != aten::reshape || !leadsOnlyTo(reshape, swap)) return;
  Node* slice = reshape->input(0)->node();
  const bool takesSlice = slicesFeatures(slice) && leadsOnlyTo(slice, reshape);
  Arguments arguments{{"x", (takesSlice ? slice : reshape)->input(0)}};
  if (takesSlice) arguments.take(slice, {"start", "end"});
  const WithInsertPoint guard(reshape);
  swap->replaceAllUsesWith(
      insertCall(*swap->owningGraph(), jq::split_heads, arguments.take(reshape, {"shape"})));
}

void fuseMerge(Node* attention) {
  Node* swap = soleUser(attention->output());
  if (swap == nullptr || !swapsTokensAndHeads(swap)) return;
  Node* reshape = soleUser(swap->output());
  if (reshape == nullptr || reshape->kind() != aten::reshape || !leadsOnlyTo(swap, reshape)) return;
  // The fused view has no record in autograd, so it must not reach the caller.
  const Node* reader = soleUser(reshape->output());
  if (reader == nullptr || (reader->kind() != jq::linear_dynamic && reader->kind() != jq::linear_fp16))
    return;
  replaceWithCall(reshape, jq::merge_heads, Arguments{{"x", attention->output()}}.take(reshape, {"shape"}));
}

}  // namespace

void fuseHeadViews(const GraphPtr& graph) {
  std::vector<Node*> nodes = allNodes(graph);
  std::erase_if(nodes, [](const Node* node) { return node->kind() != jq::attention; });
  for (Node* attention : nodes) {
    for (const char* operand : {"query", "key", "value"})
      fuseSplit(argument(attention, operand)->node(), attention);
    fuseMerge(attention);
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
