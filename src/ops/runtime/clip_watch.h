#pragma once

#include <c10/util/SmallVector.h>

#include "kernels/clipping.h"
#include "ops/runtime/tensor_spec.h"

namespace jitquant::ops {

// While one exists, the operators that its thread calls sum up what they clip from each sample of a uint8
// result. A sample is an index of dimension 0.
class ClipWatch {
 public:
  ClipWatch();
  ~ClipWatch();
  ClipWatch(const ClipWatch&) = delete;
  ClipWatch& operator=(const ClipWatch&) = delete;

  // Null if there is none.
  static ClipWatch* current();

  // Says how the dense tensor that is written next is laid out.
  void cover(at::IntArrayRef sizes, at::IntArrayRef strides);
  // Where columns differ in what is watched. The arrays must outlive the watch.
  void setColumns(const uint8_t* firsts, const uint8_t* spans);

  // With the layout and the columns. The writer adds what follows from its own range.
  const kernels::ClippingSums& target() const { return target_; }
  int64_t sumOf(int64_t sample) const { return sample < std::ssize(sums_) ? sums_[sample] : 0; }

 private:
  ClipWatch* outer_;
  c10::SmallVector<int64_t, 16> sums_;
  kernels::ClippingSums target_;
};

}  // namespace jitquant::ops
