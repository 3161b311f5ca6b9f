#pragma once

#include "ops/runtime/plan.h"
#include "ops/static/pixels/pool_windows.h"
#include "ops/static/values/output_format.h"

namespace jitquant::ops {

// The input is channels-last bytes. A row of the work is a pixel of the output.
class PoolPlan : public Plan {
 protected:
  PoolPlan(const ImageShape& shape, const PoolWindows& windows, at::ScalarType dtype);

  // Calls kernel(kernels::PoolArgs).
  template <class Kernel>
  void apply(const uint8_t* input, Range pixels, const Kernel& kernel) const;

 private:
  PoolWindows windows_;
  int64_t channels_;
};

class MaxPoolPlan : public PoolPlan {
 public:
  struct Operands {
    const uint8_t* q;
  };

  MaxPoolPlan(const ImageShape& shape, const PoolWindows& windows) : PoolPlan(shape, windows, at::kByte) {}

  void run(const Operands& operands, void* output, Part part) const;
};

class AveragePoolPlan : public PoolPlan {
 public:
  struct Operands {
    kernels::RealValues q;
    OutputFormat format;
  };

  AveragePoolPlan(const ImageShape& shape, const PoolWindows& windows, at::ScalarType dtype)
      : PoolPlan(shape, windows, dtype) {}

  void run(const Operands& operands, void* output, Part part) const;
};

}  // namespace jitquant::ops
