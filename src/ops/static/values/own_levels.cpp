#include "ops/static/values/own_levels.h"

#include <algorithm>
#include <cmath>

#include "kernels/add.h"
#include "ops/runtime/active_isa.h"
#include "ops/static/values/probes.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {
namespace {

// Values that differ by this many levels have about 32 dB.
constexpr double kLeastVariation = 14;
constexpr float kFineLevels = 254;

Grid gridBetween(const kernels::Extremes& extremes) {
  constexpr double kLeastScale = 1e-30;  // so that the second scale is a normal float too
  const double low = std::min(extremes.low, 0.F), high = std::max(extremes.high, 0.F);
  const double scale = std::max((high - low) / 255, kLeastScale);
  return {static_cast<float>(scale), static_cast<int32_t>(std::lround(-low / scale))};
}

int64_t sumDistances(const Levels& levels, int64_t count, const uint8_t* others = nullptr) {
  return JITQUANT_DISPATCH(activeIsa(), kernels::sumDistances)(
      levels.bytes.const_data_ptr<uint8_t>(), others, static_cast<uint8_t>(levels.grid.zeroPoint), count);
}

}  // namespace

UnusualSample::UnusualSample(const char* op, const at::Tensor& sample)
    : op_(op), x_(channelsLast(sample, 1)), extremes_(extremesOfSamples(op, "x", x_).front()) {}

at::Tensor UnusualSample::onGrid(Grid grid) const {
  const double inLevels = 1. / grid.scale;
  if (extremes_.low * inLevels < -1 - grid.zeroPoint || extremes_.high * inLevels > 256 - grid.zeroPoint)
    return {};
  const Levels levels{quantizeTensor(op_, "x", x_, grid.scale, grid.zeroPoint), grid};
  return isCoarse(levels) ? at::Tensor() : levels.bytes;
}

c10::SmallVector<Levels, 2> UnusualSample::onOwnGrids(bool alwaysTwo) const {
  const Grid grid = gridBetween(extremes_);
  c10::SmallVector<Levels, 2> parts{{quantizeTensor(op_, "x", x_, grid.scale, grid.zeroPoint), grid}};
  if (extremes_.low < extremes_.high && (alwaysTwo || isCoarse(parts.front())))
    parts.push_back(roundingError(parts.front()));
  return parts;
}

// What a sample says lies in how each channel varies, so each pixel is compared with one that is far from it.
// Zeros, of which a ReLU makes many, are exact at any scale.
bool UnusualSample::isCoarse(const Levels& levels) const {
  if (quietestPart(x_, 0).contrast < kLeastVariation / 2 * levels.grid.scale) return true;
  const int64_t channels = x_.size(1), elements = x_.numel(), half = elements / channels / 2 * channels;
  const int64_t count = half > 0 ? half : elements;
  const int64_t distances =
      sumDistances(levels, count, half > 0 ? levels.bytes.const_data_ptr<uint8_t>() + half : nullptr);
  return static_cast<double>(distances) / static_cast<double>(count) <
         kLeastVariation * static_cast<double>(extremes_.nonzeros) / static_cast<double>(elements);
}

Levels UnusualSample::roundingError(const Levels& coarse) const {
  Levels fine{TensorSpec::of(coarse.bytes).allocate(), {coarse.grid.scale / kFineLevels, 128}};
  const kernels::Epilogue epilogue{.bytes = fine.bytes.mutable_data_ptr<uint8_t>(),
                                   .residualFloats = x_.const_data_ptr<float>(),
                                   .zeroPoint = static_cast<float>(fine.grid.zeroPoint),
                                   .residualScale = 1 / fine.grid.scale,
                                   .low = 0,
                                   .high = 255};
  const auto* bytes = coarse.bytes.const_data_ptr<uint8_t>();
  forEachPart(Work::ofElements(x_.numel(), kElementCost), [&](Part part) {
    JITQUANT_DISPATCH(activeIsa(), kernels::add)(bytes, -kFineLevels, coarse.grid.zeroPoint, epilogue,
                                                 part.rows.begin, part.rows.end);
  });
  return fine;
}

std::vector<double> channelMeans(c10::ArrayRef<Levels> parts) {
  constexpr int64_t kPiece = 256;  // pixels whose sum fits 16 bits
  const int64_t channels = parts.front().bytes.size(1), pixels = parts.front().bytes.numel() / channels;
  std::vector<double> means(channels);
  std::vector<uint16_t> sums(channels);
  for (const Levels& part : parts) {
    const auto* bytes = part.bytes.const_data_ptr<uint8_t>();
    for (int64_t first = 0; first < pixels; first += kPiece) {
      const int64_t count = std::min(kPiece, pixels - first);
      std::ranges::fill(sums, 0);
      for (int64_t pixel = 0; pixel < count; ++pixel, bytes += channels) {
#pragma omp simd
        for (int64_t c = 0; c < channels; ++c) sums[c] += bytes[c];
      }
      for (int64_t c = 0; c < channels; ++c)
        means[c] += static_cast<double>(sums[c] - count * part.grid.zeroPoint) * part.grid.scale /
                    static_cast<double>(pixels);
    }
  }
  return means;
}

double meanMagnitude(c10::ArrayRef<Levels> parts) {
  double sum = 0;
  for (const Levels& part : parts)
    sum += static_cast<double>(sumDistances(part, part.bytes.numel())) * part.grid.scale;
  return sum / static_cast<double>(parts.front().bytes.numel());
}

}  // namespace jitquant::ops
