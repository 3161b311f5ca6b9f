#include "api/choices.h"

#include "api/rounding.h"

namespace jitquant::api {
namespace {

using passes::Layer;
using passes::LayerChoice;
using passes::LayerKind;

passes::Int8Weight roundToInt8(const at::Tensor& weight, const Layer& layer) {
  const at::Tensor byChannel = weight.movedim(layer.channelAxis, 0);
  const at::Tensor matrix = byChannel.flatten(1), scales = symmetricScales(matrix);
  const at::Tensor levels = matrix.div(scales.unsqueeze(1)).round().to(at::kChar);
  return {levels.reshape(byChannel.sizes()).movedim(0, layer.channelAxis).contiguous(), scales,
          scales.new_zeros(scales.sizes(), at::kInt), layer.bias};
}

LayerChoice choose(const Layer& layer) {
  if (layer.whyFloat) return {passes::KeepFloat{}, *layer.whyFloat};
  if (layer.settings.isFp16) return {passes::Fp16{roundToFp16(layer.weight), layer.bias}};
  if (layer.kind == LayerKind::Table) return {passes::TableRows{layer.settings.embeddingBits}};
  if (layer.input) {
    LayerChoice choice{passes::StaticInt8{roundToInt8(layer.weight, layer), *layer.input}};
    if (layer.settings.fitsScales()) std::get<passes::StaticInt8>(choice.format).refit.emplace();
    return choice;
  }
  if (layer.kind != LayerKind::Linear || !favoursRotation(layer.weight))
    return {passes::DynamicInt8{roundToInt8(layer.weight, layer)}};
  return {.format = passes::DynamicInt8{roundToInt8(rotated(layer.weight), layer), {.rotate = true}},
          .details = R"({"methods": ["rotation"]})"};
}

}  // namespace

std::vector<LayerChoice> chooseLayers(const std::vector<Layer>& layers) {
  std::vector<LayerChoice> choices;
  choices.reserve(layers.size());
  for (const Layer& layer : layers) {
    LayerChoice choice = layer.twin == layer.id ? choose(layer) : choices[layer.twin];
    // Twins share a weight, but each has its own input.
    auto* int8 = std::get_if<passes::StaticInt8>(&choice.format);
    if (int8 != nullptr && layer.input) int8->input = *layer.input;
    choices.push_back(std::move(choice));
  }
  return choices;
}

}  // namespace jitquant::api
