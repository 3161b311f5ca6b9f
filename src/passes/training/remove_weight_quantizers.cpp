#include "passes/ir/attribute_names.h"
#include "passes/training/passes.h"

namespace jitquant::passes {

void removeWeightQuantizers(const Module& module, const GraphPtr& graph) {
  for (Node* call : allNodes(graph)) {
    if (call->kind() != prim::CallMethod || call->s(c10::attr::name) == "forward") continue;
    const auto layer = findAttribute(module, call->input(0)->node());
    if (!layer || layer->owner.path != kObservers) continue;
    for (const Use& use : call->output()->uses())
      use.user->i_(key::normsToFold(), call->s(c10::attr::name) == "round_folded" ? 1 : 0);
    call->output()->replaceAllUsesWith(call->input(1));
    call->destroy();
  }
}

}  // namespace jitquant::passes
