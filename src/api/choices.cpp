#include "api/choices.h"

#include "api/rounding.h"
#include "api/units.h"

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

LayerChoice dynamicLinear(const Layer& layer) {
  const auto gains = unitGains(layer);
  const at::Tensor matrix = gains ? layer.weight.div(*gains) : layer.weight;
  const bool rotates = favoursRotation(matrix);
  std::vector<std::string> methods;
  if (rotates) methods.emplace_back(R"("rotation")");
  if (gains) methods.emplace_back(R"("smoothing")");
  return {.format = passes::DynamicInt8{roundToInt8(rotates ? rotated(matrix) : matrix, layer),
                                        {.rotate = rotates, .gain = gains}},
          .details = R"({"methods": [)" + c10::Join(", ", methods) + "]}"};
}

LayerChoice convolutionBySample(const Layer& layer) {
  const auto gains = sampleGains(layer);
  if (!gains) return {passes::SampleInt8{roundToInt8(layer.weight, layer)}};
  return {.format = passes::SampleInt8{roundToInt8(withoutGains(layer, *gains), layer), gains},
          .details = R"({"methods": ["equalization"]})"};
}

LayerChoice choose(const Layer& layer, const std::string& risk) {
  if (layer.whyFloat) return {passes::KeepFloat{}, *layer.whyFloat};
  if (!risk.empty()) return preciseChoice(layer, risk);
  if (layer.settings.isFp16) return {passes::Fp16{roundToFp16(layer.weight), layer.bias}};
  if (layer.kind == LayerKind::Table) return {passes::TableRows{layer.settings.embeddingBits}};
  // Calibration here does not see single channels.
  const bool mayGoBySample = layer.kind == LayerKind::Convolution && layer.settings.fitsScales();
  if (mayGoBySample && (!layer.input || sampleGains(layer))) return convolutionBySample(layer);
  if (layer.input) {
    LayerChoice choice{passes::StaticInt8{roundToInt8(layer.weight, layer), *layer.input}};
    if (layer.settings.fitsScales()) std::get<passes::StaticInt8>(choice.format).refit.emplace();
    return choice;
  }
  if (layer.kind == LayerKind::Linear) return dynamicLinear(layer);
  return {passes::DynamicInt8{roundToInt8(layer.weight, layer)}};
}

}  // namespace

std::vector<LayerChoice> chooseLayers(const std::vector<Layer>& layers) {
  const std::vector<std::string> risks = risksWithoutSample(layers);
  std::vector<LayerChoice> choices;
  choices.reserve(layers.size());
  for (const Layer& layer : layers) {
    LayerChoice choice = layer.twin == layer.id ? choose(layer, risks[layer.id]) : choices[layer.twin];
    // Twins share a weight, but each has its own input.
    auto* int8 = std::get_if<passes::StaticInt8>(&choice.format);
    if (int8 != nullptr && layer.input) int8->input = *layer.input;
    choices.push_back(std::move(choice));
  }
  return choices;
}

}  // namespace jitquant::api
