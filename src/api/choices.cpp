#include "api/choices.h"

#include <map>

#include "api/observers.h"
#include "api/rounding.h"

namespace jitquant::api {
namespace {

using passes::Layer;
using passes::LayerChoice;
using passes::Scheme;

constexpr double kHalfMax = 65504;

bool isConv(const Layer& layer) { return opOf(layer.observer).starts_with("conv"); }

// Null if the layer can be quantized.
const char* whyFloat(const Layer& layer) {
  const auto isFinite = [](const at::Tensor& x) { return x.isfinite().all().item<bool>(); };
  if (!isFinite(layer.weight) || (layer.bias && !isFinite(*layer.bias)))
    return "its weight or bias holds NaN or inf";
  if (!isConv(layer) || layer.input) return nullptr;
  return qconfigOf(layer.observer) == QConfig::Int8 ? "calibration gave no range for its input"
                                                    : "only static int8 covers convolutions";
}

void roundToInt8(const Layer& layer, LayerChoice& choice) {
  const at::Tensor byChannel = layer.weight.movedim(layer.channelAxis, 0);
  at::Tensor matrix = byChannel.flatten(1);
  choice.scheme = isConv(layer) ? Scheme::Static : Scheme::Dynamic;
  choice.rotate = opOf(layer.observer) == "linear" && favoursRotation(matrix);
  if (choice.rotate) {
    matrix = rotated(matrix);
    choice.details = R"({"methods": ["rotation"]})";
  }
  const at::Tensor scales = symmetricScales(matrix);
  const at::Tensor levels = matrix.div(scales.unsqueeze(1)).round().to(at::kChar);
  choice.weight = levels.reshape(byChannel.sizes()).movedim(0, layer.channelAxis).contiguous();
  choice.scales = scales;
  choice.zeroPoints = scales.new_zeros(scales.sizes(), at::kInt);
}

LayerChoice choose(const Layer& layer) {
  LayerChoice choice;
  choice.bias = layer.bias;
  if (const char* reason = whyFloat(layer)) {
    choice.reason = reason;
  } else if (qconfigOf(layer.observer) == QConfig::Float16) {
    choice.scheme = Scheme::Fp16;
    choice.weight = layer.weight.clamp(-kHalfMax, kHalfMax).to(at::kHalf);
  } else if (opOf(layer.observer).starts_with("embedding")) {
    choice.scheme = Scheme::Dynamic;
    choice.weight = layer.weight;
    choice.bits = 8;
  } else {
    roundToInt8(layer, choice);
  }
  return choice;
}

// Equal for layers that can share one packed weight.
std::string sharingKey(const Layer& layer) {
  return c10::str(passes::identityOf(layer.weight), layer.bias ? passes::identityOf(*layer.bias) : "",
                  opOf(layer.observer), static_cast<int>(qconfigOf(layer.observer)), layer.input.has_value());
}

}  // namespace

std::vector<LayerChoice> chooseLayers(const std::vector<Layer>& layers) {
  std::map<std::string, LayerChoice> shared;
  return c10::fmap(layers, [&](const Layer& layer) {
    const auto [entry, isNew] = shared.try_emplace(sharingKey(layer));
    if (isNew) entry->second = choose(layer);
    return entry->second;
  });
}

}  // namespace jitquant::api
