#pragma once

#include "ops/static/elementwise/channels.h"

namespace jitquant::ops {

// The factors are the slopes, and there are no offsets.
class PreluPlan : public ChannelPlan {
 public:
  PreluPlan(const TensorSpec& output, int64_t slopes) : ChannelPlan(output, 1, slopes) {}

  [[nodiscard]] bool run(const Operands& operands, void* output, Part part) const;
};

}  // namespace jitquant::ops
