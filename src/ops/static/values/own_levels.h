// Scales that are found from one sample.
#pragma once

#include "ops/static/values/samples.h"

namespace jitquant::ops {

struct Levels {
  at::Tensor bytes;
  Grid grid;
};

// A float32 sample of shape [1, channels, ...], which its calibrated grid has not served.
class UnusualSample {
 public:
  UnusualSample(const char* op, const at::Tensor& sample);

  // Its uint8 form, if `grid` neither clips it nor is coarse for it. Otherwise undefined. This asks more than
  // `misfitsOfFloats`, so that a sample does not go back to grids that it only just fits.
  at::Tensor onGrid(Grid grid) const;

  // Rounded between its own extremes. Where that is coarse, as for a loud patch or a large offset, a second
  // tensor holds the error of the first. Their sum has 16 bits.
  c10::SmallVector<Levels, 2> onOwnGrids(bool alwaysTwo) const;

  float magnitude() const { return std::max(-extremes_.low, extremes_.high); }

 private:
  bool isCoarse(const Levels& levels) const;
  Levels roundingError(const Levels& coarse) const;

  const char* op_;
  at::Tensor x_;  // channels-last
  kernels::Extremes extremes_;
};

// The mean of each channel of their sum.
std::vector<double> channelMeans(c10::ArrayRef<Levels> parts);

// About the mean magnitude of their sum.
double meanMagnitude(c10::ArrayRef<Levels> parts);

}  // namespace jitquant::ops
