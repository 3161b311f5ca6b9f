#include <algorithm>
#include <map>
#include <set>

#include "passes/layers/input_sources.h"
#include "passes/quantize/layer_notes.h"
#include "passes/records/op_table.h"
#include "passes/passes.h"
#include "passes/layers/weighted_ops.h"

namespace jitquant::passes {
namespace {

void apply(Node* layer, const LayerChoice& choice, const Layer& described) {
  const auto& input = choice.input ? choice.input : described.input;
  // A layer that calibration never reached may share the weight of a static one.
  setScheme(layer, choice.scheme == Scheme::Static && !input ? Scheme::Dynamic : choice.scheme);
  if (input) setParams({layer, 0}, *input);
  Graph& graph = *layer->owningGraph();
  const WithInsertPoint guard(layer);
  layer->replaceInput(1, choice.scales
                             ? insertOp(graph, "jitquant::dequantize_per_channel",
                                        {IValue(choice.weight), IValue(choice.scales),
                                         IValue(choice.zeroPoints), described.channelAxis})
                             : insertOp(graph, "aten::to", {IValue(choice.weight), IValue(at::kFloat)}));
  layer->replaceInput(2, graph.insertConstant(choice.bias));
  if (described.weight.suggest_memory_format() != at::MemoryFormat::Contiguous)
    layer->i_(key::channelsLast(), 1);
  if (choice.winograd) layer->i_(key::winograd(), 1);
  if (choice.rotate) layer->i_(key::rotate(), 1);
  if (choice.shift) layer->t_(key::shift(), *choice.shift);
  if (choice.gain) layer->t_(key::gain(), *choice.gain);
  if (choice.shift && schemeOf(layer) == Scheme::Static)
    layer->replaceInput(0, insertOp(graph, "aten::sub", {layer->input(0), choice.shift->item()}));
  if (choice.gain && schemeOf(layer) == Scheme::Static)
    insertGains(layer, *choice.gain, described.weight.dim() - 2);
}

// Returns the reason to note.
std::string applyChoices(Node* node, c10::ArrayRef<LayerChoice> choices, const Layer& described) {
  const auto* refusal = std::ranges::find(choices, Scheme::Float, &LayerChoice::scheme);
  if (refusal != choices.end()) return refusal->reason;
  if (hasRole(node, Role::Recurrent)) {
    quantizeRecurrent(node, choices);
  } else if (hasRole(node, Role::Lookup)) {
    quantizeLookup(node, choices.front());
  } else {
    apply(node, choices.front(), described);
  }
  return choices.front().reason;
}

// Parameters for every observed use.
void annotateUses(const std::vector<Node*>& nodes, const Module& observers, const Chooser& chooser) {
  std::map<std::string, std::optional<QParams>> chosen;
  for (Node* node : nodes) {
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (!node->hasAttribute(key::observer(i))) continue;
      const auto [entry, isNew] = chosen.try_emplace(node->s(key::observer(i)));
      std::optional<QParams>& params = entry->second;
      if (isNew) params = chooser.activation(observers.attr(entry->first).toModule());
      if (params) setParams({node, i}, *params);
    }
  }
}

// The layers that can be quantized. Copies of one in several methods count once.
class Layers {
 public:
  Layers(const std::vector<Node*>& nodes, const Module& observers) {
    for (Node* node : nodes) {
      if (hasRole(node, Role::Layer) && obstacle(node) == nullptr) add(node, observers);
    }
    for (size_t i = 0; i < described_.size(); ++i) link(i);
    for (const Role role : {Role::Recurrent, Role::Lookup}) {
      for (Node* node : nodes) {
        if (hasRole(node, role) && obstacle(node) == nullptr) add(node, observers);
      }
    }
  }

  const std::vector<Layer>& described() const { return described_; }
  const std::vector<Node*>& copies(size_t index) const { return copies_[index]; }

  std::optional<size_t> indexOf(const Node* node) const {
    const auto entry = indices_.find(node);
    return entry == indices_.end() ? std::nullopt : std::optional(entry->second);
  }

 private:
  // An op's weights get consecutive indices.
  void add(Node* node, const Module& observers) {
    const std::string name = node->s(key::layerObserver());
    const std::vector<Matrix> matrices = matricesOf(node);
    const auto [entry, isNew] =
        byName_.try_emplace(name + identityOf(matrices.front().weight), described_.size());
    if (isNew) {
      for (const auto& [weight, bias] : matrices) {
        described_.push_back({observers.attr(name).toModule(), weight, bias, findRecord(node)->channelAxis,
                              paramsOf({node, 0}), std::nullopt, sourceOfInput(node)});
      }
      copies_.resize(described_.size());
    }
    copies_[entry->second].push_back(node);
    indices_.emplace(node, entry->second);
  }

  // The link must hold for every copy of both layers.
  void link(size_t index) {
    const auto producerOf = [&](Node* node) { return indexOf(exclusiveProducer(node)); };
    const auto producer = producerOf(copies_[index].front());
    if (producer && copies_[*producer].size() == copies_[index].size() &&
        std::ranges::all_of(copies_[index], [&](Node* node) { return producerOf(node) == producer; })) {
      described_[index].producer = producer;
    }
  }

  std::vector<Layer> described_;
  std::vector<std::vector<Node*>> copies_;
  std::map<std::string, size_t> byName_;
  std::unordered_map<const Node*, size_t> indices_;
};

// A product with a stored weight that has no record. It stays as it is, but users should hear of it.
bool isUncoveredLayer(Node* node) {
  static const std::set<std::string> kProducts{
      "addmm",     "baddbmm",     "bilinear",    "bmm",      "einsum",        "matmul",
      "mm",        "mv",          "rnn_relu",    "rnn_tanh", "rnn_relu_cell", "rnn_tanh_cell",
      "tensordot", "convolution", "_convolution"};
  return kProducts.contains(node->kind().toUnqualString()) && constantBytes(node) > 0;
}

}  // namespace

void chooseSchemes(Module& module, const Module& observers, const Chooser& chooser) {
  std::vector<Node*> nodes;
  for (const GraphPtr& graph : graphsOf(module))
    std::ranges::copy(allNodes(graph), std::back_inserter(nodes));
  annotateUses(nodes, observers, chooser);
  const Layers layers(nodes, observers);
  const std::vector<LayerChoice> choices = chooser.layers(layers.described());

  LayerNotes notes;
  for (Node* node : nodes) {
    if (isUncoveredLayer(node))
      addLayerNotes(notes, node, "no kernel covers this form of it", constantBytes(node), {});
    if (!hasWeights(node)) continue;
    setScheme(node, Scheme::Float);
    const size_t floatBytes = constantBytes(node);
    if (const auto index = layers.indexOf(node)) {
      const auto own = c10::ArrayRef(choices).slice(*index, matricesOf(node).size());
      const std::string reason = applyChoices(node, own, layers.described()[*index]);
      if (node == layers.copies(*index).front()) addLayerNotes(notes, node, reason, floatBytes, own);
    } else {
      addLayerNotes(notes, node, obstacle(node), floatBytes, {});
    }
    if (schemeOf(node) == Scheme::Float && isQuantizedLayer(node))
      node->removeAttribute(key::layerObserver());
  }
  module.register_attribute(kLayerNotes, IValue(notes).type(), notes);
}

}  // namespace jitquant::passes
