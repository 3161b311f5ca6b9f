#pragma once

#include "kernels/upsample.h"
#include "ops/runtime/plan.h"
#include "ops/static/values/output_format.h"

namespace jitquant::ops {

// One axis of a bilinear interpolation, with the rounding of aten, which places pixels in float32.
struct BilinearAxis {
  BilinearAxis(int64_t input, int64_t output, bool alignCorners, std::optional<double> factor);

  kernels::Blend at(int64_t position) const;

  int64_t input, output;
  bool alignCorners;
  float step;
};

// A row of the work is a line of the output.
class UpsamplePlan : public Plan {
 public:
  struct Operands {
    kernels::RealValues q;  // channels-last bytes
    OutputFormat format;
  };

  UpsamplePlan(int64_t batch, int64_t channels, const BilinearAxis& height, const BilinearAxis& width,
               at::ScalarType dtype);

  void run(const Operands& operands, void* output, Part part) const;

 private:
  BilinearAxis height_, width_;
};

}  // namespace jitquant::ops
