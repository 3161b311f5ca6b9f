#pragma once

#include "ops/runtime/plan.h"
#include "ops/static/values/output_format.h"

namespace jitquant::ops {

// A row of the work is an element, in the order of memory. A factor per channel takes an AffinePlan instead.
class MulPlan : public Plan {
 public:
  // Both are laid out like the output.
  struct Operands {
    kernels::RealValues a, b;
    OutputFormat format;
  };

  explicit MulPlan(const TensorSpec& output) : Plan(output) {
    work_ = Work::ofElements(output_.numel(), 2 * kElementCost);
  }

  [[nodiscard]] bool run(const Operands& operands, void* output, Part part) const;
};

}  // namespace jitquant::ops
