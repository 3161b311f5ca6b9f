// Estimates of how a [batch, channels, ...] tensor varies, from a few elements of each sample. They meet the
// same elements in any layout.
#pragma once

#include <cmath>

#include "ops/static/values/samples.h"

namespace jitquant::ops {

// The samples in which far pixels of a channel differ by less than `faintBelow` on average. That is in the
// tensor's own units, uint8 or float32.
Samples faintSamples(const at::Tensor& x, double faintBelow);

// The least of each mean among up to 16 parts of a float32 sample. Zeros are exact at any scale, so they do
// not count, and nor does a part that is flat or nearly all zeros.
struct QuietestPart {
  double magnitude = INFINITY;
  double contrast = INFINITY;
};
QuietestPart quietestPart(const at::Tensor& x, int64_t sample);

}  // namespace jitquant::ops
