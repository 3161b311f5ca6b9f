#pragma once

#include <torch/csrc/jit/ir/alias_analysis.h>

#include <unordered_map>
#include <unordered_set>

#include "passes/ir.h"

namespace jitquant::passes {

// The tensors of a graph that something may write to, directly or through an alias.
inline std::unordered_set<const Value*> writtenTensors(const GraphPtr& graph) {
  const torch::jit::AliasDb aliases(graph);
  std::unordered_set<const Value*> written;
  for (Node* node : allNodes(graph)) {
    for (const Value* input : node->inputs()) {
      if (isTensor(input) && aliases.hasWriters(input)) written.insert(input);
    }
    for (const Value* output : node->outputs()) {
      if (isTensor(output) && aliases.hasWriters(output)) written.insert(output);
    }
  }
  return written;
}

// Routes single uses of a value through new nodes, such as an observer or a quantizer. Uses with
// equal settings share those nodes, unless the value may change between them.
template <class Settings>
class SharedUses {
 public:
  explicit SharedUses(const GraphPtr& graph) : written_(writtenTensors(graph)) {}

  // `insert` maps the used value to the one to use instead.
  template <class Insert>
  void route(const Use& use, const Settings& settings, Insert insert) {
    Value* value = use.user->input(use.offset);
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
