#include "ops/static/pixels/pool_windows.h"

#include <ATen/div_rtn.h>

#include "kernels/packed_matrix.h"

namespace jitquant::ops {

RegularWindows::RegularWindows(const char* op, const ImageShape& shape, at::IntArrayRef kernelSize,
                               at::IntArrayRef strides, at::IntArrayRef paddings, at::IntArrayRef dilations,
                               bool ceilMode)
    : input(shape.extents),
      kernel(perAxis(op, "kernel_size", kernelSize, shape.dims, 1)),
      stride(strides.empty() ? kernel : perAxis(op, "stride", strides, shape.dims, 1)),
      padding(perAxis(op, "padding", paddings, shape.dims, 0)),
      dilation(perAxis(op, "dilation", dilations, shape.dims, 1)) {
  TORCH_CHECK(shape.channels > 0, "jitquant::", op, ": q has no channels");
  for (int axis = 0; axis < 3; ++axis) {
    TORCH_CHECK(padding[axis] <= kernel[axis] / 2, "jitquant::", op, ": padding ", paddings,
                " must be at most half of kernel_size ", kernelSize);
    const int64_t room = input[axis] + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1;
    output[axis] = div_rtn(room + (ceilMode ? stride[axis] - 1 : 0), stride[axis]) + 1;
    // The last window must start before the trailing padding.
    if (ceilMode && (output[axis] - 1) * stride[axis] >= input[axis] + padding[axis]) --output[axis];
    TORCH_CHECK(output[axis] >= 1, "jitquant::", op, ": the output would be empty, since an input of size ",
                input[axis], " is too small for kernel_size ", kernelSize);
  }
}

kernels::PoolWindow RegularWindows::at(int axis, int64_t position) const {
  const int64_t start = position * stride[axis] - padding[axis];
  const int64_t skipped = start < 0 ? kernels::divideUp(-start, dilation[axis]) : 0;
  const int64_t reached = std::min(kernel[axis], kernels::divideUp(input[axis] - start, dilation[axis]));
  const int64_t first = start + skipped * dilation[axis], count = std::max<int64_t>(reached - skipped, 0);
  if (divisor) return {first, count, axis == 0 ? *divisor : 1};
  return {first, count, countsPadding ? std::min(kernel[axis], input[axis] + padding[axis] - start) : count};
}

kernels::PoolWindow AdaptiveWindows::at(int axis, int64_t position) const {
  const int64_t first = position * input[axis] / output[axis];
  const int64_t count = kernels::divideUp((position + 1) * input[axis], output[axis]) - first;
  return {first, count, count};
}

}  // namespace jitquant::ops
