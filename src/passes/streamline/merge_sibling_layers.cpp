#include <ATen/ops/cat.h>

#include <algorithm>
#include <map>

#include "passes/analysis/hidden_strides.h"
#include "passes/analysis/writes.h"
#include "passes/policy/layer.h"
#include "passes/streamline/passes.h"
#include "passes/streamline/stored_linears.h"

namespace jitquant::passes {
namespace {

using Siblings = std::vector<StoredLinear>;

// A merged layer would lose such an op as its epilogue, or as the reader of its uint8 result.
bool fusesWithLayer(const Use& use) {
  const OpRecord* record = findRecord(use.user);
  if (record == nullptr) return false;
  return record->isDynamicActivation() || record->role == Role::Clamp || record->role == Role::Follower ||
         record->role == Role::Layer;
}

using GroupIdentity = std::vector<std::pair<TensorIdentity, TensorIdentity>>;

GroupIdentity identityOfGroup(const Siblings& siblings) {
  return c10::fmap(
      siblings, [](const Matrix& part) { return std::pair(identityOf(part.weight), identityOf(part.bias)); });
}

std::vector<Siblings> findSiblings(const Module& module, const std::vector<StoredLinear>& layers,
                                   const ObservedLayers& observed) {
  std::unordered_set<const Value*> hidden, written;
  for (const GraphPtr& graph : graphsOf(module)) {
    hidden.merge(tensorsWithHiddenStrides(graph));
    written.merge(writtenTensors(graph));
  }
  std::vector<Siblings> groups;
  std::map<std::tuple<Value*, Block*, int64_t, Settings>, size_t> indices;
  for (const StoredLinear& layer : layers) {
    Node* node = layer.node;
    if (!hidden.contains(node->output()) || written.contains(node->input(0))) continue;
    if (std::ranges::any_of(node->output()->uses(), fusesWithLayer)) continue;
    const Settings& settings = observed.at(node->s(key::layerObserver())).settings;
    // The user's observer must see each weight apart.
    if (settings.weightObserver != 0) continue;
    const auto [entry, isNew] = indices.try_emplace(
        {node->input(0), node->owningBlock(), layer.weight.size(1), settings}, groups.size());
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
  const auto isFolded = [](const StoredLinear& layer) {
    return layer.node->hasAttribute(key::unfoldedBiasSize());
  };
  if (std::ranges::any_of(siblings, isFolded)) {
    merged->f_(key::unfoldedBiasSize(), std::ranges::max(c10::fmap(siblings, [&](const StoredLinear& layer) {
                 return isFolded(layer) ? layer.node->f(key::unfoldedBiasSize()) : sizeOfBias(layer.bias);
               })));
  }
  int64_t start = 0;
  for (const StoredLinear& layer : siblings) {
    const int64_t end = start + layer.weight.size(0);
    layer.node->output()->replaceAllUsesWith(
        insertAten(graph, aten::slice, {merged->output(), -1, start, end}));
    start = end;
  }
}

}  // namespace

void mergeSiblingLayers(const Module& module, const ObservedLayers& observed) {
  const std::vector<StoredLinear> layers = storedLinears(module);
  const std::vector<Siblings> groups = findSiblings(module, layers, observed);
  std::map<TensorIdentity, size_t> uses;
  std::map<GroupIdentity, size_t> groupUses;
  for (const StoredLinear& layer : layers) ++uses[identityOf(layer.weight)];
  for (const Siblings& siblings : groups) ++groupUses[identityOfGroup(siblings)];

  std::map<GroupIdentity, Matrix> matrices;
  std::vector<Node*> replaced;
  for (const Siblings& siblings : groups) {
    // A weight that is also used apart from this group would be stored twice.
    const GroupIdentity identity = identityOfGroup(siblings);
    if (std::ranges::any_of(siblings, [&](const Matrix& part) {
          return uses[identityOf(part.weight)] != groupUses[identity];
        }))
      continue;
    if (!matrices.contains(identity)) matrices.emplace(identity, concatenate(siblings));
    merge(siblings, matrices.at(identity));
    for (const StoredLinear& layer : siblings) replaced.push_back(layer.node);
  }
  for (Node* node : replaced) node->destroy();
}

}  // namespace jitquant::passes
