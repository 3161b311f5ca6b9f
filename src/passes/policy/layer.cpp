#include "passes/policy/layer.h"

#include <cmath>

#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// The extremes are NaN if any element is, and finding them needs no memory.
bool isFinite(const at::Tensor& tensor) {
  const auto [least, greatest] = tensor.aminmax();
  return std::isfinite(least.item<double>()) && std::isfinite(greatest.item<double>());
}

}  // namespace

// Dynamic scales cost a linear layer almost nothing, and hold for inputs unlike calibration's.
bool LayerInfo::mayBeStatic() const {
  return settings.needsCalibration() &&
         (kind == LayerKind::Convolution || settings.activations == Activations::Static);
}

const char* LayerInfo::whyUncovered() const {
  if (settings.embeddingsOnly && kind != LayerKind::Table) return "its qconfig covers only embeddings";
  if (kind == LayerKind::Convolution && !mayBeStatic()) return "only static int8 covers convolutions";
  return nullptr;
}

LayerInfo describeLayer(const Node* node, const Settings& settings) {
  const LayerKind kind = layerKindOf(node->kind()).value_or(LayerKind::Linear);
  return {pathOf(node), node->kind().toUnqualString(), kind, settings.forKind(kind)};
}

std::optional<std::string> reasonForFloat(const Layer& layer, const std::string& whyNoRange, bool isTrained) {
  if (const char* reason = layer.whyUncovered()) return reason;
  if (!isFinite(layer.weight) || (layer.bias && !isFinite(*layer.bias)))
    return layer.kind == LayerKind::Table ? "its weight holds NaN or inf"
                                          : "its weight or bias holds NaN or inf";
  const bool needsRange = isTrained || !layer.settings.fitsScales();
  if (layer.kind == LayerKind::Convolution && !layer.input && needsRange) return whyNoRange;
  return std::nullopt;
}

double sizeOfBias(const std::optional<at::Tensor>& bias) {
  return bias ? bias->square().mean().sqrt().item<double>() : 0;
}

}  // namespace jitquant::passes
