#include "ops/static/values/samples.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "kernels/packed_matrix.h"
#include "ops/runtime/active_isa.h"
#include "ops/static/values/probes.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {
namespace {

// The mean square of the clipped levels that a sample may have. Rounding itself costs 1/12, and one
// photograph in a hundred reaches this in some layer of a deep network.
constexpr int64_t kToleratedClipping = 2;

bool clipsTooMuch(int64_t sum, int64_t elements) {
  return sum >= kernels::kSevereClipping || sum > kToleratedClipping * elements;
}

bool clipsTooMuch(const float* values, int64_t count, const kernels::Extremes& extremes, Grid grid) {
  const float inverseScale = 1 / grid.scale, zeroPoint = static_cast<float>(grid.zeroPoint);
  const float excess =
      std::max(extremes.high * inverseScale + zeroPoint - 255, -extremes.low * inverseScale - zeroPoint);
  // Here the worst element is known at no cost, so a short burst in a long sample is seen too.
  constexpr float kToleratedExcess = 48;
  if (excess < 1 || excess > kToleratedExcess) return excess >= 1;
  constexpr int64_t kPiece = 4096;
  int64_t sum = 0;
  const kernels::ClippingSums clipping{
      .sums = &sum, .stride = INT64_MAX, .watchesLow = true, .watchesHigh = true};
  for (int64_t i = 0; i < count && !clipsTooMuch(sum, count); i += kPiece) {
    JITQUANT_DISPATCH(activeIsa(), kernels::sumClipping)(values + i, std::min(kPiece, count - i),
                                                         inverseScale, zeroPoint, clipping, 0);
  }
  return clipsTooMuch(sum, count);
}

}  // namespace

Grid::Grid(const char* op, const char* scaleName, const char* zeroPointName, double scale, int64_t zeroPoint)
    : scale(scale == 0 ? 0 : checkedScale(op, scaleName, scale)),
      zeroPoint(checkedZeroPoint(op, zeroPointName, zeroPoint)) {}

at::Tensor bySample(const at::Tensor& x) {
  if (sampleCount(x) <= 1) return dense(x);
  return x.is_non_overlapping_and_dense() && x.stride(0) * x.size(0) == x.numel() ? x
                                                                                  : x.detach().contiguous();
}

std::vector<kernels::Extremes> extremesOfSamples(const char* op, const char* name, const at::Tensor& x) {
  constexpr int64_t kPiece = 1 << 15;
  const int64_t samples = sampleCount(x), size = x.numel() / samples,
                pieces = kernels::divideUp(size, kPiece);
  const auto* values = x.const_data_ptr<float>();
  std::vector<kernels::Extremes> found(samples * pieces);
  parallelRanges(samples * pieces, std::min(size, kPiece) * kElementCost, 1, [&](Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const int64_t first = i % pieces * kPiece;
      found[i] = JITQUANT_DISPATCH(activeIsa(), kernels::findExtremes)(values + i / pieces * size + first,
                                                                       std::min(kPiece, size - first));
    }
  });
  for (int64_t i = 0; i < samples * pieces; ++i) {
    const kernels::Extremes piece = found[i];
    checkFinite(op, name, piece.isFinite);
    kernels::Extremes& whole = found[i / pieces];
    whole = i % pieces == 0
                ? piece
                : kernels::Extremes{std::min(whole.low, piece.low), std::max(whole.high, piece.high),
                                    whole.nonzeros + piece.nonzeros, true};
  }
  found.resize(samples);
  return found;
}

Samples misfitsOfResult(const at::Tensor& bytes, Grid grid, double quietBelow, const ClipWatch& watch) {
  if (bytes.numel() == 0) return {};
  const at::Tensor ordered = bySample(bytes);
  const int64_t samples = sampleCount(bytes), size = bytes.numel() / samples;
  const auto levels = static_cast<int32_t>(std::clamp(quietBelow / grid.scale, 0., 255.));
  const auto low = static_cast<uint8_t>(std::max(grid.zeroPoint - levels, 0));
  const auto high = static_cast<uint8_t>(std::min(grid.zeroPoint + levels, 255));
  Samples misfits;
  for (int64_t i = 0; i < samples; ++i) {
    if (clipsTooMuch(watch.sumOf(i), size) ||
        !JITQUANT_DISPATCH(activeIsa(), kernels::leavesInterval)(ordered.const_data_ptr<uint8_t>() + i * size,
                                                                 size, low, high))
      misfits.push_back(i);
  }
  return misfits;
}

Samples misfitsOfFloats(const char* op, const char* name, const at::Tensor& x, Grid grid, double quietBelow) {
  if (x.numel() == 0) return {};
  const at::Tensor ordered = bySample(x);
  const std::vector<kernels::Extremes> extremes = extremesOfSamples(op, name, ordered);
  const int64_t size = x.numel() / sampleCount(x);
  Samples misfits;
  for (int64_t i = 0; i < std::ssize(extremes); ++i) {
    if (std::max(-extremes[i].low, extremes[i].high) < quietBelow ||
        clipsTooMuch(ordered.const_data_ptr<float>() + i * size, size, extremes[i], grid))
      misfits.push_back(i);
  }
  return misfits;
}

Samples samplesOffGrid(const at::Tensor& x, const at::Tensor& bytes, Grid grid) {
  Samples found;
  for (int64_t i = 0; i < sampleCount(x) && x.numel() > 0; ++i) {
    if (!dequantizeTensor(sampleOf(bytes, i), grid.scale, grid.zeroPoint).equal(sampleOf(x, i)))
      found.push_back(i);
  }
  return found;
}

Samples joined(const Samples& some, const Samples& others) {
  Samples all;
  std::ranges::set_union(some, others, std::back_inserter(all));
  return all;
}

at::Tensor roundWhereFitting(const char* op, const char* name, const at::Tensor& x, Grid grid,
                             double quietBelow, double faintBelow) {
  const Samples misfits = joined(misfitsOfFloats(op, name, x, grid, quietBelow), faintSamples(x, faintBelow));
  at::Tensor bytes = quantizeTensor(op, name, x, grid.scale, grid.zeroPoint);
  return misfits.empty() ? bytes : withExactSamples(bytes, grid, x.detach(), misfits);
}

at::Tensor withExactSamples(const at::Tensor& rounded, Grid grid, const at::Tensor& exact,
                            const Samples& samples) {
  at::Tensor result =
      rounded.scalar_type() == at::kByte ? dequantizeTensor(rounded, grid.scale, grid.zeroPoint) : rounded;
  for (const int64_t i : samples) sampleOf(result, i).copy_(sampleOf(exact, i));
  return result;
}

}  // namespace jitquant::ops
