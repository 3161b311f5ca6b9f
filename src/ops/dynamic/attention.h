#pragma once

#include <array>

#include "kernels/attention.h"
#include "ops/runtime/plan.h"

namespace jitquant::ops {

// Memory seen as [batch, head, row, column], with adjacent columns. Dimensions that are missing or of size 1
// broadcast.
class Heads {
 public:
  Heads() = default;
  Heads(const void* data, at::IntArrayRef sizes, at::IntArrayRef strides) : data_(const_cast<void*>(data)) {
    for (size_t dim = 0; dim + 1 < sizes.size(); ++dim)
      strides_[4 - sizes.size() + dim] = sizes[dim] == 1 ? 0 : strides[dim];
  }

  template <class T>
  kernels::StridedRows<T> rows(int64_t batch, int64_t head) const {
    return {static_cast<T*>(data_) + batch * strides_[0] + head * strides_[1], strides_[2]};
  }

 private:
  void* data_ = nullptr;
  std::array<int64_t, 3> strides_{};
};

// A row of the work is a block of kernels::kQueryBlock queries of one head.
class AttentionPlan : public Plan {
 public:
  struct Operands {
    Heads query, key, value;
    Heads addedMask, keepMask;  // optional: float32, and bool
    float scale;
  };

  // `output` is float32 of two to four dimensions, none of them empty, with adjacent columns.
  AttentionPlan(const TensorSpec& output, int64_t keys, int64_t keyFeatures, bool causal, bool allowInt8);

  void run(const Operands& operands, void* output, Part part) const;

 private:
  int64_t batches_, heads_, queries_, keys_, keyFeatures_;
  bool causal_, int8_;
};

}  // namespace jitquant::ops
