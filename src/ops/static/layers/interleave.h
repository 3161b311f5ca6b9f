#pragma once

#include "ops/runtime/plan.h"
#include "ops/static/layers/conv_shape.h"

namespace jitquant::ops {

// Puts each phase of a transposed conv's result in its place. A row of the work is a line of the output.
class InterleavePlan : public Plan {
 public:
  struct Operands {
    const void* phased;  // the output of the ConvPlan
  };

  // The geometry must outlive the plan.
  InterleavePlan(const ConvGeometry& geometry, const ConvShape& shape, at::ScalarType dtype);

  void run(const Operands& operands, void* output, Part part) const;

 private:
  const ConvGeometry* geometry_;
  ConvAxes axes_;
  Extents extents_;
  int64_t groupBytes_;  // of one pixel of the output
  int64_t lineBytes_;
};

}  // namespace jitquant::ops
