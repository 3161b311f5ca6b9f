// Whether a calibrated scale fits each sample of a tensor. A sample is an index of dimension 0, and its
// verdict depends on nothing but its own values.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/clipping.h"
#include "ops/runtime/clip_watch.h"

namespace jitquant::ops {

// A scale of 0 stands for a tensor that has none.
struct Grid {
  Grid(const char* op, const char* scaleName, const char* zeroPointName, double scale, int64_t zeroPoint);
  Grid(float scale, int32_t zeroPoint) : scale(scale), zeroPoint(zeroPoint) {}

  bool exists() const { return scale != 0; }
  // What an operator that checks every scale can be given.
  float scaleOrOne() const { return exists() ? scale : 1; }
  // The greatest that it holds.
  double magnitude() const { return static_cast<double>(scale) * std::max(zeroPoint, 255 - zeroPoint); }

  float scale;
  int32_t zeroPoint;
};

// In ascending order.
using Samples = std::vector<int64_t>;

inline int64_t sampleCount(const at::Tensor& x) { return x.dim() == 0 ? 1 : x.size(0); }
inline at::Tensor sampleOf(const at::Tensor& x, int64_t sample) {
  return sampleCount(x) == 1 ? x : x.narrow(0, sample, 1);
}

// `x`, or a copy, that is dense and has one sample after another.
at::Tensor bySample(const at::Tensor& x);

// For a float32 tensor that is bySample and not empty. Raises at a NaN or an infinity.
std::vector<kernels::Extremes> extremesOfSamples(const char* op, const char* name, const at::Tensor& x);

// The samples of a uint8 result that lost too much to clipping, or whose values all lie within `quietBelow`
// of 0.
Samples misfitsOfResult(const at::Tensor& bytes, Grid grid, double quietBelow, const ClipWatch& watch);

// The same for float32 values that are yet to be rounded.
Samples misfitsOfFloats(const char* op, const char* name, const at::Tensor& x, Grid grid, double quietBelow);

// The samples of `x` whose values are not exactly those that `bytes`, its rounded form, stands for.
Samples samplesOffGrid(const at::Tensor& x, const at::Tensor& bytes, Grid grid);

Samples joined(const Samples& some, const Samples& others);

// `x` as uint8 if the grid fits all its samples. Otherwise it is float32, in which only the others are
// rounded.
at::Tensor roundWhereFitting(const char* op, const char* name, const at::Tensor& x, Grid grid,
                             double quietBelow, double faintBelow = 0);

// The real values of `rounded`, which may be overwritten, but with those of `exact` in some samples.
at::Tensor withExactSamples(const at::Tensor& rounded, Grid grid, const at::Tensor& exact,
                            const Samples& samples);

}  // namespace jitquant::ops
