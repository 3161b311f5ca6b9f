#include "passes/layers/list_layers.h"

#include <algorithm>
#include <map>

#include "passes/ir/attribute_names.h"
#include "passes/layers/delicate_products.h"
#include "passes/layers/exposure.h"
#include "passes/layers/input_sources.h"
#include "passes/layers/weights.h"
#include "passes/policy/small_layers.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

class LayerList {
 public:
  LayerList(Module observers, const ObservedLayers& observed, const Ranges& ranges)
      : observers_(std::move(observers)), observed_(observed), ranges_(ranges) {}

  void add(Node* node, const Exposures& exposures) {
    if (const char* reason = obstacle(node)) {
      node->s_(key::obstacle(), reason);
      return;
    }
    const std::vector<Matrix> matrices = matricesOf(node);
    const auto& [weight, bias] = matrices.front();
    std::vector<Node*>& copies =
        copies_[{node->s(key::layerObserver()), identityOf(weight), identityOf(bias)}];
    const auto describe = [&, first = layers_.size()](const Matrix& matrix) {
      return append(node, matrix, first);
    };
    node->is_(key::layers(), copies.empty() ? c10::fmap(matrices, describe) : layerIdsOf(copies.front()));
    copies.push_back(node);
    const auto exposure = exposures.find(node->input(dataInput(node)));
    Layer& first = layers_[firstIdOf(node)];
    if (exposure != exposures.end()) first.exposure = std::max(first.exposure, exposure->second);
    if (first.whyFloat || isTrained() || !first.settings.leavesChoice()) return;
    if (const char* reason = whyDelicate(node)) first.whyFloat = reason;
  }

  std::vector<Layer> finish() && {
    std::vector<size_t> copyCounts(layers_.size());
    for (const auto& [identity, copies] : copies_) copyCounts[firstIdOf(copies.front())] = copies.size();
    for (const auto& [identity, copies] : copies_) {
      // The link must hold for every copy of both layers.
      const auto producer = producerOf(copies.front());
      if (producer && copyCounts[*producer] == copies.size() &&
          std::ranges::all_of(copies, [&](Node* copy) { return producerOf(copy) == producer; })) {
        layers_[firstIdOf(copies.front())].producer = producer;
      }
    }
    if (!isTrained()) keepSmallLayersInFloat(layers_);
    findTwins();
    return std::move(layers_);
  }

 private:
  using TwinKey = std::tuple<TensorIdentity, TensorIdentity, std::string, Settings, bool, bool, std::string>;

  // Such a model is converted as it was trained.
  bool isTrained() const { return observers_.hasattr(kBatchNormFrozen); }

  void findTwins() {
    std::map<TwinKey, size_t> twins;
    for (Layer& layer : layers_) {
      // A linear layer without a range can share the weight of one that has it, by running dynamically.
      const bool lacksRange = !layer.input && layer.kind != LayerKind::Linear;
      const TwinKey twin{
          identityOf(layer.weight), identityOf(layer.bias),     layer.op, layer.settings, lacksRange,
          layer.isPointwise,        layer.whyFloat.value_or("")};
      layer.twin = twins.try_emplace(twin, layer.id).first->second;
      Exposure& shared = layers_[layer.twin].exposure;
      shared = std::max(shared, layer.exposure);
    }
    for (Layer& layer : layers_) layer.exposure = layers_[layer.twin].exposure;
  }

  static size_t firstIdOf(const Node* node) { return layerIdsOf(node).front(); }

  static std::optional<size_t> producerOf(Node* node) {
    const Node* producer = hasRole(node, Role::Layer) ? exclusiveProducer(node) : nullptr;
    return producer != nullptr && producer->hasAttribute(key::layers()) ? std::optional(firstIdOf(producer))
                                                                        : std::nullopt;
  }

  int64_t append(Node* node, const Matrix& matrix, size_t firstOfOp) {
    const std::string& name = node->s(key::layerObserver());
    Layer layer;
    static_cast<LayerInfo&>(layer) = describeLayer(node, observed_.at(name).settings);
    layer.id = layers_.size();
    layer.firstOfOp = firstOfOp;
    layer.observer = observers_.attr(name).toModule();
    layer.weight = matrix.weight;
    layer.bias = matrix.bias;
    if (node->hasAttribute(key::unfoldedBiasSize()))
      layer.unfoldedBiasSize = node->f(key::unfoldedBiasSize());
    layer.channelAxis = findRecord(node)->channelAxis;
    if (layer.kind == LayerKind::Convolution)
      layer.groups = static_cast<int64_t>(numberArgument(node, "groups").value_or(1));
    layer.isPointwise = isPointwise(node, matrix.weight);
    layer.input = paramsOf({node, 0});
    layer.whyFloat = reasonForFloat(layer, whyNoRange(node), isTrained());
    layer.source = sourceOfInput(node);
    layers_.push_back(std::move(layer));
    return std::ssize(layers_) - 1;
  }

  std::string whyNoRange(const Node* node) const {
    const auto* reason = node->hasAttribute(key::observer(0))
                             ? std::get_if<std::string>(&ranges_.at(node->s(key::observer(0))))
                             : nullptr;
    return reason != nullptr ? *reason : "its input was not observed";
  }

  Module observers_;
  const ObservedLayers& observed_;
  const Ranges& ranges_;
  std::vector<Layer> layers_;
  // By the observer, the weight and the bias. A layer that was cut into several still has one observer, and
  // so has one that took a sum for its bias in only one method.
  std::map<std::tuple<std::string, TensorIdentity, TensorIdentity>, std::vector<Node*>> copies_;
};

}  // namespace

std::vector<Layer> listLayers(const Module& module, const Module& observers, const ObservedLayers& observed,
                              const Ranges& ranges) {
  const std::vector<Node*> nodes = c10::filter(allNodes(module), hasWeights);
  Exposures exposures;
  for (const GraphPtr& graph : graphsOf(module)) exposures.merge(findExposures(graph));
  LayerList list(observers, observed, ranges);
  for (const Role role : {Role::Layer, Role::Recurrent, Role::Lookup}) {
    for (Node* node : nodes) {
      if (hasRole(node, role)) list.add(node, exposures);
    }
  }
  return std::move(list).finish();
}

}  // namespace jitquant::passes
