#include "passes/analysis/hidden_strides.h"
#include "passes/analysis/tensor_facts.h"
#include "passes/analysis/writes.h"
#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"
#include "passes/streamline/passes.h"

namespace jitquant::passes {

void relaxLayouts(const GraphPtr& graph) {
  const auto hidden = tensorsWithHiddenStrides(graph);
  const auto written = writtenTensors(graph);
  const Facts facts(graph);
  std::vector<Node*> views, copies;
  for (Node* node : allNodes(graph)) {
    if (!hasRole(node, Role::PassThrough) || !hidden.contains(node->output())) continue;
    if (facts[node->input(0)].source == Source::Float) continue;
    if (node->kind() == aten::view) views.push_back(node);
    if (node->kind() == aten::contiguous && !staysFloat(node) && !written.contains(node->input(0)))
      copies.push_back(node);
  }
  for (Node* view : views)
    replaceWithCall(view, aten::reshape, {{"self", view->input(0)}, {"shape", argument(view, "size")}});
  for (Node* copy : copies) {
    copy->output()->replaceAllUsesWith(copy->input(0));
    copy->destroy();
  }
}

}  // namespace jitquant::passes
