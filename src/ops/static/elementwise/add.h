#pragma once

#include "ops/runtime/plan.h"
#include "ops/static/values/output_format.h"

namespace jitquant::ops {

// A row of the work is an element, in the order of memory.
class AddPlan : public Plan {
 public:
  // Both are bytes, laid out like the output. The scale of `b` may be negative or zero.
  struct Operands {
    kernels::RealValues a, b;
    OutputFormat format;
  };

  explicit AddPlan(const TensorSpec& output) : Plan(output) {
    work_ = Work::ofElements(output_.numel(), kElementCost);
  }

  void run(const Operands& operands, void* output, Part part) const;
};

}  // namespace jitquant::ops
