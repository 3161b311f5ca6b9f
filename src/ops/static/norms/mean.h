#pragma once

#include "ops/static/norms/moments.h"
#include "ops/static/values/output_format.h"

namespace jitquant::ops {

// The mean over pixels, which follows a ChannelSumsPlan. A row of the work is an image.
class MeanPlan : public Plan {
 public:
  struct Operands {
    const float* sums;
    OutputFormat format;
  };

  // The output is [images, channels], with dimensions of size 1 up to `rank`.
  MeanPlan(const PixelPieces& pieces, int64_t rank, at::ScalarType dtype);

  [[nodiscard]] bool run(const Operands& operands, void* output, Part part) const;

 private:
  PixelPieces pieces_;
};

}  // namespace jitquant::ops
