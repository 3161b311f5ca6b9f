#include "passes/analysis/hidden_strides.h"
#include "passes/analysis/writes.h"
#include "passes/ir/calls.h"
#include "passes/streamline/passes.h"

namespace jitquant::passes {

void expandAfterLookups(const GraphPtr& graph) {
  const std::vector<Node*> lookups = c10::filter(allNodes(graph), [](const Node* node) {
    return node->kind() == aten::embedding && argument(node, "indices")->node()->kind() == aten::expand;
  });
  if (lookups.empty()) return;
  const auto hidden = tensorsWithHiddenStrides(graph);
  for (Node* lookup : lookups) {
    Node* expansion = argument(lookup, "indices")->node();
    Value* sizes = argument(expansion, "size");
    if (!hidden.contains(lookup->output()) || sizes->node()->kind() != prim::ListConstruct ||
        !listLength(sizes))
      continue;
    setArgument(lookup, "indices", expansion->input(0));
    const WithInsertPoint guard(lookup->next());
    std::vector<Value*> shape = sizes->node()->inputs().vec();
    shape.push_back(graph->insertConstant(-1));
    Value* expanded = insertAten(*graph, aten::expand, {lookup->output(), insertList(*graph, shape)});
    lookup->output()->replaceAllUsesAfterNodeWith(expanded->node(), expanded);
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
