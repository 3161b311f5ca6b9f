#include "passes/layers/separate_layers.h"

#include <algorithm>

#include "passes/ir/calls.h"

namespace jitquant::passes {
namespace {

bool isMergedLayer(Node* node) { return node->hasAttribute(key::mergedPaths()) && !layerIdsOf(node).empty(); }

struct PartRows {
  explicit PartRows(const Node* slice)
      : start(static_cast<int64_t>(numberArgument(slice, "start").value_or(0))),
        end(static_cast<int64_t>(numberArgument(slice, "end").value_or(0))) {}

  void cut(at::Tensor& tensor) const { tensor = tensor.slice(0, start, end); }
  void cut(std::optional<at::Tensor>& tensor) const {
    if (tensor) cut(*tensor);
  }
  void cut(Int8Weight& weight) const {
    for (at::Tensor* tensor : {&weight.values, &weight.scales, &weight.zeroPoints}) cut(*tensor);
    cut(weight.bias);
  }

  int64_t start, end;
};

// Only slices read a merged layer, one for each part.
std::vector<Node*> slicesOfParts(Node* merged) {
  std::vector<Node*> slices = c10::fmap(merged->output()->uses(), [](const Use& use) { return use.user; });
  std::ranges::sort(slices, {}, [](const Node* slice) { return PartRows(slice).start; });
  return slices;
}

LayerChoice choiceOfPart(LayerChoice choice, const PartRows& rows) {
  std::visit(Overloaded{[](auto& /*hasNoRows*/) {}, [&](StaticInt8& int8) { rows.cut(int8.weight); },
                        [&](DynamicInt8& int8) {
                          rows.cut(int8.weight);
                          if (int8.baseline) rows.cut(int8.baseline->product);
                        },
                        [&](Fp16& fp16) {
                          rows.cut(fp16.weight);
                          rows.cut(fp16.bias);
                        }},
             choice.format);
  return choice;
}

}  // namespace

LayerParts listParts(const Module& module, std::vector<Layer>& layers, std::vector<LayerChoice>& choices) {
  LayerParts parts;
  for (Node* node : c10::filter(allNodes(module), isMergedLayer)) {
    const size_t whole = layerIdsOf(node).front();
    if (parts.contains(whole)) continue;
    const std::vector<std::string>& paths = node->ss(key::mergedPaths());
    const std::vector<Node*> slices = slicesOfParts(node);
    for (size_t i = 0; i < paths.size(); ++i) {
      const PartRows rows(slices.at(i));
      Layer part = layers[whole];
      part.id = part.firstOfOp = layers.size();
      parts[whole].push_back(part.id);
      part.twin = parts.at(part.twin).at(i);
      part.path = paths[i];
      rows.cut(part.weight);
      rows.cut(part.bias);
      layers.push_back(std::move(part));
      choices.push_back(choiceOfPart(choices[whole], rows));
    }
  }
  return parts;
}

void separateLayers(const Module& module, const std::vector<Layer>& layers, const LayerParts& parts) {
  for (Node* node : c10::filter(allNodes(module), isMergedLayer)) {
    const auto ids = parts.find(layerIdsOf(node).front());
    if (ids == parts.end()) continue;
    Graph& graph = *node->owningGraph();
    for (const size_t id : ids->second) {
      const WithInsertPoint guard(node);
      Node* slice = slicesOfParts(node).front();
      Value *weight = graph.insertConstant(layers[id].weight), *bias = graph.insertConstant(layers[id].bias);
      Node* part = graph.insertNode(graph.createClone(node, [](Value* input) { return input; }));
      setArgument(part, "weight", weight);
      setArgument(part, "bias", bias);
      part->removeAttribute(key::mergedPaths())->s_(key::path(), layers[id].path);
      part->is_(key::layers(), {static_cast<int64_t>(id)});
      slice->output()->replaceAllUsesWith(part->output());
      slice->destroy();
    }
    node->destroy();
  }
}

}  // namespace jitquant::passes
