#pragma once

#include <unordered_map>
#include <unordered_set>

#include "passes/analysis/writes.h"

namespace jitquant::passes {

// Routes single uses of a value through new nodes, such as an observer or a quantizer. Uses with
// equal settings share those nodes, unless the value may change between them.
template <class Settings>
class SharedUses {
 public:
  explicit SharedUses(const GraphPtr& graph) : written_(writtenTensors(graph)) {}

  // `insert` maps the used value to the one to use instead.
  template <class Insert>
  void route(const Use& use, const Settings& settings, Insert insert) {
    Value* value = usedValue(use);
    auto& routes = routes_[value];
    for (const auto& [earlierSettings, routed] : routes) {
      if (earlierSettings == settings && use.user->isDominatedBy(routed->node())) {
        use.user->replaceInput(use.offset, routed);
        return;
      }
    }
    const WithInsertPoint guard(use.user);
    Value* routed = insert(value);
    use.user->replaceInput(use.offset, routed);
    if (!written_.contains(value)) routes.emplace_back(settings, routed);
  }

 private:
  std::unordered_set<const Value*> written_;
  std::unordered_map<const Value*, std::vector<std::pair<Settings, Value*>>> routes_;
};

}  // namespace jitquant::passes
