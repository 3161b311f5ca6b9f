#include <ranges>

#include "passes/analysis/writes.h"
#include "passes/ir/attribute_names.h"
#include "passes/observe/passes.h"

namespace jitquant::passes {

void removeObservers(const Module& module, const GraphPtr& graph, const ObservedLayers& layers) {
  // Backwards, so that a layer's own observer is gone when that of its input looks for its users.
  const std::vector<Node*> nodes = allNodes(graph);
  for (Node* call : std::views::reverse(nodes)) {
    if (call->kind() != prim::CallMethod) continue;
    const auto observer = findAttribute(module, call->input(0)->node());
    if (!observer || observer->owner.path != kObservers) continue;
    if (call->s(c10::attr::name) == "forward") {
      const auto layer = layers.find(observer->name);
      const bool isLayer = layer != layers.end();
      for (const Use& use : call->output()->uses()) {
        use.user->s_(isLayer ? key::layerObserver() : key::observer(use.offset), observer->name);
        if (isLayer && !use.user->hasAttribute(key::path())) use.user->s_(key::path(), layer->second.path);
      }
      call->output()->replaceAllUsesWith(call->input(1));
    }
    call->destroy();
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
