#include <algorithm>
#include <map>

#include "passes/op_table.h"
#include "passes/passes.h"

namespace jitquant::passes {
namespace {

// Null if the layer can be quantized.
const char* obstacle(Node* layer) {
  if (!layer->hasAttribute(key::layerObserver())) return "its qconfig is None";
  const auto weight = constantTensor(layer->input(1));
  if (!weight) return "its weight is not a constant";
  const auto isConstant = [](const Value* input) { return input->node()->kind() == prim::Constant; };
  if (!std::ranges::all_of(layer->inputs().slice(2), isConstant))
    return "its bias or geometry is not a constant";
  if (weight->scalar_type() != at::kFloat || weight->layout() != at::kStrided) {
    return "its weight is not a dense float32 tensor";
  }
  if (weight->dim() < 2 || weight->numel() == 0) return "its weight is a vector or is empty";
  const auto bias = constantTensor(layer->input(2));
  if (bias && (bias->dim() != 1 || bias->scalar_type() != at::kFloat))
    return "its bias is not a float32 vector";
  return nullptr;
}

void apply(Node* layer, const LayerChoice& choice, const Layer& described) {
  if (choice.scheme == Scheme::Float) return;
  setScheme(layer, choice.scheme);
  if (const auto input = choice.input ? choice.input : described.input) setParams({layer, 0}, *input);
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
  if (choice.rotate) layer->i_(key::rotate(), 1);
  if (choice.shift) layer->t_(key::shift(), *choice.shift);
  if (choice.gain) layer->t_(key::gain(), *choice.gain);
}

bool hasOneReader(const Value* value) {
  return std::ranges::count_if(value->uses(),
                               [](const Use& use) { return !hasRole(use.user, Role::Query); }) == 1;
}

bool clampsAboutZero(Node* node) {
  return hasRole(node, Role::Clamp) && boundsOf(node).min.value_or(0) <= 0 &&
         boundsOf(node).max.value_or(0) >= 0;
}

// See Layer::producer.
Node* exclusiveProducer(Node* layer) {
  Node* source = layer;
  do {
    if (!hasOneReader(source->input(0))) return nullptr;
    source = source->input(0)->node();
  } while (clampsAboutZero(source));
  return source->kind() == layer->kind() ? source : nullptr;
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
  }

  const std::vector<Layer>& described() const { return described_; }
  const std::vector<Node*>& copies(size_t index) const { return copies_[index]; }

  std::optional<size_t> indexOf(const Node* node) const {
    const auto entry = indices_.find(node);
    return entry == indices_.end() ? std::nullopt : std::optional(entry->second);
  }

 private:
  void add(Node* node, const Module& observers) {
    const std::string name = node->s(key::layerObserver());
    const auto [entry, isNew] = byObserver_.try_emplace(name, described_.size());
    if (isNew) {
      described_.push_back(
          {observers.attr(name).toModule(), constantTensor(node->input(1)).value_or(at::Tensor()),
           constantTensor(node->input(2)), findRecord(node)->channelAxis, paramsOf({node, 0}), std::nullopt});
      copies_.emplace_back();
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
  std::map<std::string, size_t> byObserver_;
  std::unordered_map<const Node*, size_t> indices_;
};

c10::Dict<std::string, std::string> noteOn(const Node* layer, const std::string& reason) {
  c10::Dict<std::string, std::string> note;
  note.insert("path", pathOf(layer));
  note.insert("op", layer->kind().toUnqualString());
  note.insert("scheme", schemeName(schemeOf(layer)));
  note.insert("reason", reason);
  return note;
}

}  // namespace

void chooseSchemes(Module& module, const Module& observers, const Chooser& chooser) {
  std::vector<Node*> nodes;
  for (const GraphPtr& graph : graphsOf(module))
    std::ranges::copy(allNodes(graph), std::back_inserter(nodes));
  annotateUses(nodes, observers, chooser);
  const Layers layers(nodes, observers);
  const std::vector<LayerChoice> choices = chooser.layers(layers.described());

  c10::List<c10::Dict<std::string, std::string>> notes;
  for (Node* node : nodes) {
    if (!hasRole(node, Role::Layer)) continue;
    setScheme(node, Scheme::Float);
    if (const auto index = layers.indexOf(node)) {
      apply(node, choices.at(*index), layers.described()[*index]);
      if (node == layers.copies(*index).front()) notes.push_back(noteOn(node, choices[*index].reason));
    } else {
      notes.push_back(noteOn(node, obstacle(node)));
    }
  }
  module.register_attribute(kLayerNotes, IValue(notes).type(), notes);
}

}  // namespace jitquant::passes
