#include <ATen/ops/cat.h>

#include <algorithm>
#include <map>

#include "passes/analysis/hidden_strides.h"
#include "passes/passes.h"
#include "passes/streamline/stored_linears.h"
#include "passes/analysis/written_tensors.h"

namespace jitquant::passes {
namespace {

using Siblings = std::vector<StoredLinear>;

// A merged layer would lose such an op as its epilogue, or as the reader of its uint8 result.
bool fusesWithLayer(const Use& use) {
  const OpRecord* record = findRecord(use.user);
  if (record == nullptr) return false;
  return record->activation != nullptr || record->role == Role::Clamp || record->role == Role::Follower ||
         record->role == Role::Layer;
}

std::string identityOfGroup(const Siblings& siblings) {
  std::string identity;
  for (const StoredLinear& layer : siblings)
    identity += identityOf(layer.weight) + (layer.bias ? identityOf(*layer.bias) : "");
  return identity;
}

std::vector<Siblings> findSiblings(const Module& module, const std::vector<StoredLinear>& layers,
                                   const Module& observers, const Chooser& chooser) {
  std::unordered_set<const Value*> hidden, written;
  for (const GraphPtr& graph : graphsOf(module)) {
    hidden.merge(tensorsWithHiddenStrides(graph));
    written.merge(writtenTensors(graph));
  }
  std::vector<Siblings> groups;
  std::map<std::tuple<Value*, Block*, int64_t, std::string>, size_t> indices;
  for (const StoredLinear& layer : layers) {
    Node* node = layer.node;
    if (!hidden.contains(node->output()) || written.contains(node->input(0))) continue;
    if (std::ranges::any_of(node->output()->uses(), fusesWithLayer)) continue;
    const auto settings = chooser.mergeKey(observers.attr(node->s(key::layerObserver())).toModule());
    if (!settings) continue;
    const auto [entry, isNew] = indices.try_emplace(
        {node->input(0), node->owningBlock(), layer.weight.size(1), *settings}, groups.size());
    if (isNew) groups.emplace_back();
    groups[entry->second].push_back(layer);
  }
  std::erase_if(groups, [](const Siblings& siblings) { return siblings.size() < 2; });
  return groups;
}

Matrix concatenate(const Siblings& siblings) {
  const auto biasOf = [](const Matrix& part) {
    return part.bias.value_or(part.weight.new_zeros(part.weight.size(0)));
  };
  return {at::cat(c10::fmap(siblings, [](const Matrix& part) { return part.weight; })),
          at::cat(c10::fmap(siblings, biasOf))};
}

void merge(const Siblings& siblings, const Matrix& matrix) {
  Node* first = siblings.front().node;
  Graph& graph = *first->owningGraph();
  const WithInsertPoint guard(first->next());
  Node* merged = insertLinearLike(first, matrix);
  merged->ss_(key::mergedPaths(),
              c10::fmap(siblings, [](const StoredLinear& layer) { return pathOf(layer.node); }));
  int64_t start = 0;
  for (const StoredLinear& layer : siblings) {
    const int64_t end = start + layer.weight.size(0);
    layer.node->output()->replaceAllUsesWith(
        insertOp(graph, "aten::slice", {merged->output(), -1, start, end}));
    start = end;
  }
}

}  // namespace

void mergeSiblingLayers(const Module& module, const Module& observers, const Chooser& chooser) {
  const std::vector<StoredLinear> layers = storedLinears(module);
  const std::vector<Siblings> groups = findSiblings(module, layers, observers, chooser);
  std::map<std::string, size_t> uses;
  for (const StoredLinear& layer : layers) ++uses[identityOf(layer.weight)];
  for (const Siblings& siblings : groups) ++uses[identityOfGroup(siblings)];

  std::map<std::string, Matrix> matrices;
  std::vector<Node*> replaced;
  for (const Siblings& siblings : groups) {
    // A weight that is also used apart from this group would be stored twice.
    const std::string identity = identityOfGroup(siblings);
    if (std::ranges::any_of(
            siblings, [&](const Matrix& part) { return uses[identityOf(part.weight)] != uses[identity]; }))
      continue;
    if (!matrices.contains(identity)) matrices.emplace(identity, concatenate(siblings));
    merge(siblings, matrices.at(identity));
    for (const StoredLinear& layer : siblings) replaced.push_back(layer.node);
  }
  for (Node* node : replaced) node->destroy();
}

}  // namespace jitquant::passes
