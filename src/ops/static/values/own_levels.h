#pragma once

#include "ops/static/values/samples.h"

namespace jitquant::ops {

struct Levels {
  at::Tensor bytes;
  Grid grid;
};

// One float32 sample, rounded between its own extremes. Where that leaves most of its values only a few
// levels, as a loud patch or a large offset does, a second tensor holds the error of the first. Their sum
// then has 16 bits.
c10::SmallVector<Levels, 2> roundToOwnLevels(const char* op, const at::Tensor& sample);

}  // namespace jitquant::ops
