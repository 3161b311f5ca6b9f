#include <map>

#include "passes/passes.h"

namespace jitquant::passes {

void markFloatOps(const GraphPtr& graph, const ObserverFactory& factory) {
  std::map<std::string, bool> isQuantized;
  for (Node* node : allNodes(graph)) {
    if (node->kind().is_prim()) continue;
    const auto [entry, isNew] = isQuantized.try_emplace(pathOf(node));
    if (isNew) entry->second = factory.isQuantized(entry->first);
    if (!entry->second) node->i_(key::staysFloat(), 1);
  }
}

}  // namespace jitquant::passes
