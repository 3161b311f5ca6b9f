// Elementwise arithmetic with a constant for each channel.
#pragma once

#include "ops/runtime/plan.h"
#include "ops/static/values/activation.h"
#include "ops/static/values/output_format.h"

namespace jitquant::ops {

// For values that lie as [images][pixels][channels], in the input and the output alike. A row of the work is
// a pixel.
class ChannelPlan : public Plan {
 public:
  struct Operands {
    kernels::RealValues x;
    const float* factors;  // [images][channels]
    const float* offsets;  // likewise, and optional
    OutputFormat format;
    OutputActivation activation = {};
  };

  // Images that share their factors count as one.
  ChannelPlan(const TensorSpec& output, int64_t images, int64_t channels);

 protected:
  // Takes `count` values for the output's elements from `start` on, with the factor and any offset of each.
  using Kernel = bool (*)(const kernels::RealValues& input, const float* factors, const float* offsets,
                          int64_t count, const kernels::Epilogue& epilogue, int64_t start);

  bool apply(Kernel kernel, const Operands& operands, void* output, Range pixels) const;

 private:
  int64_t pixels_ = 0;  // of one image
  int64_t channels_;
};

// x * factor + offset.
class AffinePlan : public ChannelPlan {
 public:
  using ChannelPlan::ChannelPlan;

  [[nodiscard]] bool run(const Operands& operands, void* output, Part part) const;
};

}  // namespace jitquant::ops
