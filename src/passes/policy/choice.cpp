#include "passes/policy/choice.h"

#include <algorithm>

#include "kernels/winograd.h"

namespace jitquant::passes {
namespace {

bool suits(const WeightFormat& format, const Layer& layer) {
  const bool isConv = layer.kind == LayerKind::Convolution;
  const auto hasWindow = [&](int64_t side) {
    const auto window = layer.weight.sizes().slice(2);
    return layer.channelAxis == 0 && std::ranges::count(window, side) == std::ssize(window);
  };
  return std::visit(
      Overloaded{[](const KeepFloat&) { return true; },
                 [&](const Fp16& fp16) { return !isConv || (layer.isPointwise && !fp16.roundsActivations); },
                 [&](const StaticInt8& int8) {
                   if (isConv) return !(int8.refit && int8.inputShift && int8.inputGains);
                   return layer.kind == LayerKind::Linear && !int8.inputGains && !int8.refit;
                 },
                 [&](const SampleInt8&) { return isConv; },
                 [&](const WinogradInt8&) { return layer.weight.dim() == 4 && hasWindow(3); },
                 [&](const DynamicInt8& int8) {
                   return layer.kind == LayerKind::Recurrent ? int8.rows == RowRounding()
                                                             : !isConv || layer.isPointwise;
                 },
                 [&](const TableRows&) { return layer.kind == LayerKind::Table; }},
      format);
}

bool hasShapeOf(const WeightFormat& format, const at::Tensor& weight) {
  const auto isMatrix = [&](const at::Tensor& values, int64_t rowsPerChannel) {
    return values.sizes().equals({rowsPerChannel * weight.size(0), weight.size(1)});
  };
  return std::visit(
      Overloaded{
          [](const auto& /*keepsItsWeight*/) { return true; },
          [&](const Fp16& fp16) { return isMatrix(fp16.weight, 1); },
          [&](const StaticInt8& int8) { return int8.weight.values.sizes() == weight.sizes(); },
          [&](const SampleInt8& int8) { return int8.weight.values.sizes() == weight.sizes(); },
          [&](const WinogradInt8& int8) { return isMatrix(int8.weight.values, kernels::kWinogradPositions); },
          [&](const DynamicInt8& int8) { return isMatrix(int8.weight.values, 1); }},
      format);
}

}  // namespace

void checkChoices(const std::vector<Layer>& layers, const std::vector<LayerChoice>& choices, bool isTrained) {
  TORCH_CHECK_VALUE(choices.size() == layers.size(), "the plan has ", layers.size(),
                    " layers, but there are ", choices.size(),
                    " choices. Give one for each layer, in their order.");
  for (const Layer& layer : layers) {
    const LayerChoice& choice = choices[layer.id];
    TORCH_CHECK_VALUE(!layer.whyFloat || choice.keepsFloat(), layer.op, " layer '", layer.path,
                      "' must stay in float, since ", layer.whyFloat.value_or(""), ".");
    TORCH_CHECK_VALUE(suits(choice.format, layer), layer.op, " layer '", layer.path,
                      "' cannot take the format that was chosen for it.");
    TORCH_CHECK_VALUE(!(isTrained && layer.input && std::holds_alternative<DynamicInt8>(choice.format)),
                      layer.op, " layer '", layer.path,
                      "' was trained with a static scale, so it cannot be dynamic.");
    TORCH_CHECK_VALUE(hasShapeOf(choice.format, layer.weight), "the weight that was chosen for ", layer.op,
                      " layer '", layer.path, "' does not match its shape, ", layer.weight.sizes(), ".");
  }
}

}  // namespace jitquant::passes
