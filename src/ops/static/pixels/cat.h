#pragma once

#include "kernels/affine.h"
#include "ops/runtime/plan.h"

namespace jitquant::ops {

// Each input is a run of bytes in every row of the output. Those are the rows of the work.
class CatPlan : public Plan {
 public:
  struct Input {
    int64_t length;  // along the dimension that is joined
    bool isCopied;   // as opposed to converted. It only informs the cost.
  };
  struct Operands {
    c10::ArrayRef<kernels::RealValues> inputs;  // dense, with their dimensions in the order of the output's
    float scale;
    int32_t zeroPoint;
    const ClipWatch* watch = nullptr;
  };

  // `output` is dense uint8.
  CatPlan(const TensorSpec& output, int64_t dim, c10::ArrayRef<Input> inputs);

  [[nodiscard]] bool run(const Operands& operands, void* output, Part part) const;

 private:
  c10::SmallVector<int64_t, 8> runs_;
  int64_t rowBytes_ = 0;
  bool joinsSamples_;
};

}  // namespace jitquant::ops
