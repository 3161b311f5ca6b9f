#include "api/units.h"

#include <ATen/ops/linalg_vector_norm.h>

#include <algorithm>
#include <cmath>

#include "api/rounding.h"

namespace jitquant::api {
namespace {

using passes::Exposure;
using passes::Layer;
using passes::LayerKind;

// Columns whose norms differ by more are taken to read different units. Behind a norm, those of a trained
// transformer reach the second ratio without that.
constexpr double kUnevenRatio = 10, kShieldedUnevenRatio = 20;
// A convolution bears more than that before gains are worth a pass over its input.
constexpr double kChannelUnitsRatio = 30;
// Results of a trained layer vary by about 1. A bias of more than this cancels an offset that int8 would
// blur them with, and one of more than the second does so even in fp16.
constexpr double kInt8Bias = 0.75, kFp16Bias = 16;
// The noise that a table's columns may have, each as a share of its own variance, on average: 30 dB.
constexpr double kTableNoise = 1e-3;
// 15 dB for a table that is tied to a linear layer. It is no list of raw features, and would be stored twice.
constexpr double kTiedTableNoise = 0.03;
// fp16 has steps of 2^-24 near zero, and otherwise errs by about this share of a value.
constexpr double kFp16Step = 0x1p-24, kFp16Error = 0x1p-12;
constexpr double kLeastFp16Column = 256 * kFp16Step;
// Raw features can differ in units without a trace in the weight. So the layers that read them avoid int8
// where that costs little: if they are this narrow, or hold no more than this share of the weights.
constexpr int64_t kNarrowInput = 64;
constexpr double kCheapShare = 0.05;

double biasSize(const Layer& layer) {
  return layer.unfoldedBiasSize.value_or(passes::sizeOfBias(layer.bias));
}

// The other weights of a recurrent op read its own states.
bool readsRawInput(const Layer& layer) {
  return layer.exposure == Exposure::Direct && layer.id == layer.firstOfOp;
}

// `noise` is a variance, for all columns or for each. Constant columns have nothing to lose.
bool columnsBear(const at::Tensor& table, const at::Tensor& noise, double limit = kTableNoise) {
  if (table.size(0) < 2) return true;
  const at::Tensor variances = table.var(at::IntArrayRef{0});
  const at::Tensor shares = noise.div(variances).masked_fill(variances.eq(0), 0);
  return shares.mean().item<double>() <= limit;
}

bool tableSuitsInt8(const at::Tensor& table, const std::vector<Layer>& layers) {
  const bool isTied = std::ranges::any_of(layers, [&](const Layer& layer) {
    return layer.kind == LayerKind::Linear && passes::identityOf(layer.weight) == passes::identityOf(table);
  });
  const at::Tensor noise = table.amax(1).sub(table.amin(1)).div(255).square().mean().div(12);
  return columnsBear(table, noise, isTied ? kTiedTableNoise : kTableNoise);
}

// What holds for a whole model.
struct ModelFacts {
  bool areRawLayersCheap = false;
  // Such a table may hold raw features, whose offsets then reach the layers behind it.
  bool hasUnevenTable = false;
};

const char* riskOfProduct(const Layer& layer, const ModelFacts& model) {
  const bool isLinear = layer.kind == LayerKind::Linear, isConv = layer.kind == LayerKind::Convolution;
  const bool isRaw = readsRawInput(layer);
  if (!isLinear && (isRaw || !isConv) && unitGains(layer)) return "its inputs seem to be in different units";
  // A folded batch norm leaves a convolution a bias of a few units.
  if ((isRaw || model.hasUnevenTable) && biasSize(layer) > (isConv ? kFp16Bias : kInt8Bias))
    return "its inputs seem to have large offsets";
  const bool isCheap = model.areRawLayersCheap || layer.weight.size(1) < kNarrowInput;
  if (isRaw && isLinear && isCheap && !layer.settings.everyLayer)
    return "it reads the model's input, whose units are unknown, and has little to gain from int8";
  return "";
}

bool rawLayersAreCheap(const std::vector<Layer>& layers) {
  double raw = 0, all = 0;
  for (const Layer& layer : layers) {
    if (layer.kind == LayerKind::Table) continue;
    all += static_cast<double>(layer.weight.numel());
    if (layer.kind == LayerKind::Linear && readsRawInput(layer))
      raw += static_cast<double>(layer.weight.numel());
  }
  return raw <= kCheapShare * all;
}

// Whether fp16 keeps every column of the weight, and the offsets that the layer seems to cancel.
bool suitsFp16(const Layer& layer) {
  const auto [least, greatest] = layer.weight.aminmax();
  if (std::max(-least.item<double>(), greatest.item<double>()) > kFp16Max) return false;
  const at::Tensor sizes = columnNorms(layer).div(std::sqrt(layer.weight.size(0)));
  if (layer.kind == LayerKind::Table)
    return columnsBear(layer.weight, sizes.mul(kFp16Error).clamp_min(kFp16Step).square());
  // Behind other layers, a large bias is more likely an offset of the result, which fp16 does not touch.
  if (layer.exposure != Exposure::Indirect && biasSize(layer) > kFp16Bias) return false;
  // A column of tiny weights may read a large raw feature. In other layers it is more likely unused.
  if (!readsRawInput(layer) && layer.kind != LayerKind::Recurrent)
    return sizes.max().item<double>() > kLeastFp16Column;
  return !sizes.gt(0).logical_and(sizes.lt(kLeastFp16Column)).any().item<bool>();
}

}  // namespace

at::Tensor columnNorms(const Layer& layer) {
  const at::Tensor& weight = layer.weight;
  if (layer.channelAxis == 1) return at::linalg_vector_norm(weight.flatten(1), 2, at::IntArrayRef{1});
  const at::Tensor grouped =
      weight.reshape({layer.groups, weight.size(0) / layer.groups, weight.size(1), -1});
  return at::linalg_vector_norm(grouped, 2, at::IntArrayRef{1, 3}).flatten();
}

std::optional<at::Tensor> unitGains(const Layer& layer) {
  if (!layer.settings.leavesChoice()) return std::nullopt;
  const at::Tensor norms = columnNorms(layer), used = norms.masked_select(norms.gt(0));
  const double ratio = layer.exposure == Exposure::Shielded ? kShieldedUnevenRatio : kUnevenRatio;
  if (used.numel() == 0 || !std::isfinite(used.max().item<double>())) return std::nullopt;
  const bool ignoresRawFeature =
      layer.kind == LayerKind::Linear && readsRawInput(layer) && used.numel() < norms.numel();
  if (!ignoresRawFeature && used.max().item<double>() <= ratio * used.min().item<double>())
    return std::nullopt;
  // A feature that no weight reads may be of any size, so it must not set the scale of the others.
  return norms.clamp_min(used.min().item<double>() / 1024).div(used.median());
}

std::optional<at::Tensor> sampleGains(const Layer& layer) {
  auto gains = unitGains(layer);
  if (!gains) return std::nullopt;
  const double largest = gains->max().item<double>(), usual = gains->quantile(0.25).item<double>();
  return largest > kChannelUnitsRatio * usual ? gains : std::nullopt;
}

at::Tensor withoutGains(const Layer& layer, const at::Tensor& gains) {
  const at::Tensor& weight = layer.weight;
  const bool isTransposed = layer.channelAxis == 1;
  const int64_t groups = isTransposed ? 1 : layer.groups, inputs = gains.numel() / groups;
  const at::Tensor grouped = weight.reshape({groups, isTransposed ? 1 : weight.size(0) / groups, inputs, -1});
  return grouped.div(gains.view({groups, 1, inputs, 1})).view(weight.sizes());
}

passes::LayerChoice preciseChoice(const Layer& layer, const std::string& reason) {
  if (layer.whyFloat) return {passes::KeepFloat{}, *layer.whyFloat};
  if ((layer.kind == LayerKind::Convolution && !layer.isPointwise) || layer.settings.embeddingsOnly ||
      !suitsFp16(layer))
    return {passes::KeepFloat{}, reason};
  return {passes::Fp16{roundToFp16(layer.weight.flatten(1)), layer.bias}, reason};
}

std::vector<std::string> risksWithoutSample(const std::vector<Layer>& layers) {
  std::vector<std::string> risks(layers.size());
  ModelFacts model{.areRawLayersCheap = rawLayersAreCheap(layers)};
  for (const Layer& layer : layers) {
    if (layer.kind != LayerKind::Table || !layer.settings.leavesChoice() ||
        tableSuitsInt8(layer.weight, layers))
      continue;
    model.hasUnevenTable = true;
    risks[layer.id] = "its columns differ too much to share a scale";
  }
  for (const Layer& layer : layers) {
    if (layer.kind == LayerKind::Table || layer.whyFloat || !layer.settings.leavesChoice()) continue;
    // The weights of a recurrent op all take one format.
    risks[layer.id] = layer.id == layer.firstOfOp ? riskOfProduct(layer, model) : risks[layer.firstOfOp];
  }
  return risks;
}

}  // namespace jitquant::api
