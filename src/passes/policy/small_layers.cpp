#include "passes/policy/small_layers.h"

#include <algorithm>
#include <map>
#include <set>

namespace jitquant::passes {
namespace {

// benchmarks/crossover.py measures where int8 starts to pay.
constexpr int64_t kFewestMatrixWeights = 1024;
constexpr int64_t kFewestConvWeights = 128;
// With fewer inputs or outputs, rounding and scaling a row take longer than multiplying it in float.
constexpr int64_t kFewestLinearFeatures = 8;
// A model's only convolution pays alone for checking, rounding and reordering its input and its result. It
// needs so many multiplies for each of their elements, and the fewer the slower torch is at its kind.
constexpr int64_t kLoneDenseMultiplies = 20, kLoneDepthwiseMultiplies = 14, kLoneGroupedMultiplies = 5;
// torch computes fewer outputs of a dense convolution no faster than so many.
constexpr int64_t kFloatConvOutputs = 8;
// A row of a table has 8 bytes of scale and offset, so a shorter one would not even halve.
constexpr int64_t kFewestTableColumns = 8;
// The smallest tables, such as those of positions, stay float while they make up this share of the weights.
constexpr double kFloatTableShare = 0.01;

std::set<TensorIdentity> minorTables(const std::vector<Layer>& layers) {
  std::map<TensorIdentity, int64_t> sizes;
  std::set<std::pair<int64_t, TensorIdentity>> ascending;
  for (const Layer& layer : layers) {
    sizes.emplace(identityOf(layer.weight), layer.weight.numel());
    if (layer.kind == LayerKind::Table) ascending.emplace(layer.weight.numel(), identityOf(layer.weight));
  }
  double budget = 0;
  for (const auto& [identity, size] : sizes) budget += kFloatTableShare * static_cast<double>(size);
  std::set<TensorIdentity> minor;
  for (const auto& [size, identity] : ascending) {
    budget -= static_cast<double>(size);
    if (budget >= 0) minor.insert(identity);
  }
  return minor;
}

bool paysAlone(const Layer& conv) {
  if (conv.channelAxis != 0) return true;
  const int64_t outputs = conv.weight.size(0), groupInputs = conv.weight.size(1);
  const int64_t multiplies = conv.weight.numel(), elements = groupInputs * conv.groups + outputs;
  if (conv.groups == 1)
    return multiplies / outputs * std::max(outputs, kFloatConvOutputs) >= kLoneDenseMultiplies * elements;
  return multiplies >= (groupInputs == 1 ? kLoneDepthwiseMultiplies : kLoneGroupedMultiplies) * elements;
}

class LayerSizes {
 public:
  explicit LayerSizes(const std::vector<Layer>& layers) : minorTables_(minorTables(layers)) {
    for (const Layer& layer : layers) {
      if (layer.kind != LayerKind::Convolution || layer.whyFloat) continue;
      largestConv_ = std::max(largestConv_, layer.weight.numel());
      ++convs_;
    }
  }

  bool isSmall(const Layer& layer) const {
    switch (layer.kind) {
      case LayerKind::Linear:
        return layer.weight.numel() < kFewestMatrixWeights ||
               std::ranges::min(layer.weight.sizes()) < kFewestLinearFeatures;
      // One in float would make its int8 neighbours write floats and change their layout, so all go together.
      case LayerKind::Convolution:
        return largestConv_ < kFewestConvWeights || (convs_ == 1 && !paysAlone(layer));
      // Its operator runs a lone sequence several times as fast as torch's, at any size.
      case LayerKind::Recurrent:
        return false;
      default:
        return layer.weight.numel() < kFewestMatrixWeights || layer.weight.size(1) < kFewestTableColumns ||
               minorTables_.contains(identityOf(layer.weight));
    }
  }

 private:
  std::set<TensorIdentity> minorTables_;
  int64_t largestConv_ = 0, convs_ = 0;
};

// Whoever asks for fewer bits, or for tables alone, has weighed the gain.
bool wantsAnySize(const Layer& layer) {
  const Settings& settings = layer.settings;
  const int64_t bits = layer.kind == LayerKind::Table ? settings.embeddingBits : settings.weightBits;
  return settings.everyLayer || !settings.leavesChoice() || settings.embeddingsOnly || bits != 8;
}

}  // namespace

void keepSmallLayersInFloat(std::vector<Layer>& layers) {
  const LayerSizes sizes(layers);
  // Tables come last. One that is tied to a quantized layer shares its weight for nothing.
  std::set<TensorIdentity> quantized;
  for (Layer& layer : layers) {
    if (layer.whyFloat) continue;
    const bool isTable = layer.kind == LayerKind::Table;
    if (isTable && quantized.contains(identityOf(layer.weight))) continue;
    if (!wantsAnySize(layer) && sizes.isSmall(layer)) {
      layer.whyFloat = "it is too small to gain from int8";
    } else if (!isTable) {
      quantized.insert(identityOf(layer.weight));
    }
  }
}

}  // namespace jitquant::passes
