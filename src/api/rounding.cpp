#include "api/rounding.h"

#include <algorithm>
#include <cmath>

#include "passes/ir/calls.h"

namespace jitquant::api {
namespace {

double energyOfScales(const at::Tensor& matrix) {
  return symmetricScales(matrix).to(at::kDouble).square().sum().item<double>();
}

}  // namespace

passes::QParams rangeParams(double low, double high) {
  low = std::min(low, 0.0);
  high = std::max(high, 0.0);
  const double scale = static_cast<float>(std::max((high - low) / 255, kMinScale));
  return {scale, std::lrint(-low / scale)};
}

at::Tensor symmetricScales(const at::Tensor& matrix) {
  return matrix.abs().amax(1).div(127).clamp_min(kMinScale);
}

at::Tensor roundToFp16(const at::Tensor& weight) { return weight.clamp(-kFp16Max, kFp16Max).to(at::kHalf); }

at::Tensor rotated(const at::Tensor& matrix) {
  return passes::runOperator(passes::jq::rotate, {matrix}).toTensor();
}

// Rotation flattens the outliers that trained activations tend to have, so it is the first choice. But it
// turns evenly spread weights into bell-shaped ones, which need coarser scales.
bool favoursRotation(const at::Tensor& matrix) {
  return matrix.size(1) >= kRotationBlock && energyOfScales(rotated(matrix)) <= 1.6 * energyOfScales(matrix);
}

}  // namespace jitquant::api
