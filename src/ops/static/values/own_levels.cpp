#include "ops/static/values/own_levels.h"

#include <algorithm>
#include <cmath>

#include "kernels/add.h"
#include "ops/runtime/active_isa.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {
namespace {

// A value this many levels from zero has about 29 dB.
constexpr int64_t kLeastTypicalLevel = 8;
constexpr float kLeastSpan = 32;  // in levels
constexpr float kFineLevels = 254;

Grid gridBetween(const kernels::Extremes& extremes) {
  constexpr double kLeastScale = 1e-30;  // so that the second scale is a normal float too
  const double low = std::min(extremes.low, 0.F), high = std::max(extremes.high, 0.F);
  const double scale = std::max((high - low) / 255, kLeastScale);
  return {static_cast<float>(scale), static_cast<int32_t>(std::lround(-low / scale))};
}

// Zeros, of which a ReLU makes many, are exact at any scale.
bool isCoarse(const Levels& levels, const kernels::Extremes& extremes) {
  if (extremes.low == extremes.high) return false;
  if (extremes.high - extremes.low < kLeastSpan * levels.grid.scale) return true;
  const int64_t distances = JITQUANT_DISPATCH(activeIsa(), kernels::sumDistances)(
      levels.bytes.const_data_ptr<uint8_t>(), levels.bytes.numel(),
      static_cast<uint8_t>(levels.grid.zeroPoint));
  return distances < kLeastTypicalLevel * extremes.nonzeros;
}

Levels roundingError(const at::Tensor& x, const Levels& coarse) {
  Levels fine{TensorSpec::of(coarse.bytes).allocate(), {coarse.grid.scale / kFineLevels, 128}};
  const kernels::Epilogue epilogue{.bytes = fine.bytes.mutable_data_ptr<uint8_t>(),
                                   .residualFloats = x.const_data_ptr<float>(),
                                   .zeroPoint = static_cast<float>(fine.grid.zeroPoint),
                                   .residualScale = 1 / fine.grid.scale,
                                   .low = 0,
                                   .high = 255};
  const auto* bytes = coarse.bytes.const_data_ptr<uint8_t>();
  forEachPart(Work::ofElements(x.numel(), kElementCost), [&](Part part) {
    JITQUANT_DISPATCH(activeIsa(), kernels::add)(bytes, -kFineLevels, coarse.grid.zeroPoint, epilogue,
                                                 part.rows.begin, part.rows.end);
  });
  return fine;
}

}  // namespace

c10::SmallVector<Levels, 2> roundToOwnLevels(const char* op, const at::Tensor& sample) {
  const at::Tensor x = dense(sample);
  const kernels::Extremes extremes = extremesOfSamples(op, "x", x).front();
  const Grid grid = gridBetween(extremes);
  c10::SmallVector<Levels, 2> passes{{quantizeTensor(op, "x", x, grid.scale, grid.zeroPoint), grid}};
  if (isCoarse(passes.front(), extremes)) passes.push_back(roundingError(x, passes.front()));
  return passes;
}

}  // namespace jitquant::ops
