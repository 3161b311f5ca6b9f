#include <algorithm>

#include "passes/layers/input_sources.h"
#include "passes/quantize/passes.h"

namespace jitquant::passes {
namespace {

void setForm(Node* node, Scheme scheme, Format format) {
  setScheme(node, scheme);
  setFormat(node, format);
}

// The weight's shape has been checked, but only the op knows its strides and groups.
void requireWinogradGeometry(const Node* conv) {
  for (const char* name : {"stride", "dilation", "groups"}) {
    TORCH_CHECK_VALUE(isEverywhere(conv, name, 1), "convolution '", pathOf(conv),
                      "' cannot be in Winograd form, since its ", name, " is not 1.");
  }
}

void insertGains(Node* conv, const at::Tensor& gains) {
  std::vector<int64_t> sizes(findRecord(conv)->spatialDims + 1, 1);
  sizes.front() = gains.numel();
  const bool isFusable = endsEpilogue(conv);
  Value* product = insertAten(*conv->owningGraph(), aten::mul, {conv->input(0), IValue(gains.view(sizes))});
  if (isFusable) product->node()->i_(key::outputGains(), 1);
  conv->replaceInput(0, product);
}

void applyStatic(Node* layer, const StaticInt8& int8) {
  setForm(layer, Scheme::Static, Format::Int8);
  setParams({layer, 0}, int8.input);
  const WithInsertPoint guard(layer);
  if (int8.inputShift) {
    layer->replaceInput(0, insertAten(*layer->owningGraph(), aten::sub, {layer->input(0), *int8.inputShift}));
    layer->f_(key::inputShift(), *int8.inputShift);
  }
  if (int8.inputGains) insertGains(layer, *int8.inputGains);
  if (int8.refit) setRefit(layer, *int8.refit);
}

// It runs on the operators of a static layer, and takes the same epilogues.
void applyBySample(Node* conv, const SampleInt8& int8) {
  setForm(conv, Scheme::Static, Format::Int8);
  clearParams({conv, 0});
  setRefit(conv, {});
  const WithInsertPoint guard(conv);
  if (int8.inputGains) insertGains(conv, *int8.inputGains);
}

void insertBaseline(Node* linear, const Baseline& baseline) {
  Graph& graph = *linear->owningGraph();
  const WithInsertPoint guard(linear);
  Value* weighted = insertAten(graph, aten::mul, {linear->input(0), IValue(baseline.probe)});
  Value* level = insertAten(graph, aten::sum, {weighted, IValue(std::vector<int64_t>{-1}), true});
  Value* product = insertAten(graph, aten::mul, {level, IValue(baseline.product)});
  linear->replaceInput(
      0, insertAten(graph, aten::addcmul, {linear->input(0), level, IValue(baseline.mean.neg())}));
  graph.setInsertPoint(linear->next());
  Value* sum = insertAten(graph, aten::add, {linear->output(), product});
  linear->output()->replaceAllUsesAfterNodeWith(sum->node(), sum);
}

void applyFormat(Node* node, const WeightFormat& format) {
  std::visit(Overloaded{[](const KeepFloat&) {},
                        [&](const Fp16& fp16) {
                          const bool isStatic = fp16.roundsActivations && hasRole(node, Role::Layer);
                          setForm(node, isStatic ? Scheme::Fp16Static : Scheme::Fp16, Format::Fp16);
                        },
                        [&](const StaticInt8& int8) { applyStatic(node, int8); },
                        [&](const SampleInt8& int8) { applyBySample(node, int8); },
                        [&](const WinogradInt8& winograd) {
                          requireWinogradGeometry(node);
                          setForm(node, Scheme::Static, Format::Winograd);
                          setParams({node, 0}, winograd.input);
                          if (winograd.refit) setRefit(node, *winograd.refit);
                        },
                        [&](const DynamicInt8& int8) {
                          setForm(node, Scheme::Dynamic, Format::Int8);
                          setRowRounding(node, int8.rows);
                          if (int8.baseline && node->kind() == aten::linear)
                            insertBaseline(node, *int8.baseline);
                        },
                        [&](const TableRows&) { setForm(node, Scheme::Dynamic, Format::TableRows); }},
             format);
}

}  // namespace

void applyChoices(const GraphPtr& graph, const std::vector<LayerChoice>& choices) {
  for (Node* node : allNodes(graph)) {
    if (!hasWeights(node)) continue;
    setScheme(node, Scheme::Float);
    const std::vector<int64_t> ids = layerIdsOf(node);
    if (!ids.empty() && std::ranges::none_of(ids, [&](int64_t id) { return choices[id].keepsFloat(); })) {
      const WeightFormat& format = choices[ids.front()].format;
      TORCH_CHECK_VALUE(
          std::ranges::all_of(ids, [&](int64_t id) { return choices[id].format.index() == format.index(); }),
          "the weights of recurrent layer '", pathOf(node), "' must all be given one format.");
      applyFormat(node, format);
    } else if (isQuantizedLayer(node)) {
      node->removeAttribute(key::layerObserver());
    }
  }
}

}  // namespace jitquant::passes
