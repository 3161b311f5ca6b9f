#include "passes/layers/ranges.h"

namespace jitquant::passes {

Ranges annotateRanges(const Module& module, const Module& observers, const RangeReader& read) {
  Ranges ranges;
  for (Node* node : allNodes(module)) {
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (!node->hasAttribute(key::observer(i))) continue;
      const auto [entry, isNew] = ranges.try_emplace(node->s(key::observer(i)));
      if (isNew) entry->second = read(observers.attr(entry->first).toModule());
      if (const auto* range = std::get_if<Range>(&entry->second)) setParams({node, i}, range->params);
    }
  }
  return ranges;
}

}  // namespace jitquant::passes
