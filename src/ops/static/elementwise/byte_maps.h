// Functions from each byte of a dense tensor to a byte in the same place. A row of the work is an element, in
// the order of memory.
#pragma once

#include "ops/runtime/plan.h"

namespace jitquant::ops {

class ReluPlan : public Plan {
 public:
  struct Operands {
    const uint8_t* q;
    uint8_t zeroPoint;
  };

  explicit ReluPlan(const TensorSpec& q) : Plan(q) { work_ = Work::ofElements(output_.numel(), kCopyCost); }

  void run(const Operands& operands, void* output, Part part) const;
};

class TablePlan : public Plan {
 public:
  struct Operands {
    const uint8_t* q;
    const uint8_t* table;  // of kernels::kTableSize entries
  };

  explicit TablePlan(const TensorSpec& q) : Plan(q) {
    work_ = Work::ofElements(output_.numel(), kElementCost);
  }

  void run(const Operands& operands, void* output, Part part) const;
};

}  // namespace jitquant::ops
