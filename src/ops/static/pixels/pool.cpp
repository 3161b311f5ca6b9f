#include "kernels/pool.h"

#include <ATen/div_rtn.h>
#include <torch/library.h>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/scratch.h"
#include "ops/runtime/spatial.h"

namespace jitquant::ops {
namespace {

using kernels::PoolWindow;

ImageShape checkedInput(const char* op, const at::Tensor& q, int64_t dims) {
  checkTensor(op, "q", q, {at::kByte});
  const ImageShape shape(op, "q", q, dims);
  TORCH_CHECK(volume(shape.extents) > 0, "jitquant::", op, ": q has an empty spatial dimension: ", q.sizes());
  return shape;
}

// Windows of one size at regular steps, with aten's rules.
struct RegularWindows {
  RegularWindows(const char* op, const ImageShape& shape, at::IntArrayRef kernelSize, at::IntArrayRef strides,
                 at::IntArrayRef paddings, at::IntArrayRef dilations, bool ceilMode)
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

  // Its divisor counts padding, but not what ceil_mode adds beyond that.
  PoolWindow at(int axis, int64_t position) const {
    const int64_t start = position * stride[axis] - padding[axis];
    const int64_t skipped = start < 0 ? kernels::divideUp(-start, dilation[axis]) : 0;
    const int64_t reached = std::min(kernel[axis], kernels::divideUp(input[axis] - start, dilation[axis]));
    return {start + skipped * dilation[axis], std::max<int64_t>(reached - skipped, 0),
            std::min(kernel[axis], input[axis] + padding[axis] - start)};
  }

  Extents input;
  Extents kernel;
  Extents stride;
  Extents padding;
  Extents dilation;
  Extents output{};
};

// A pooling call, whatever it computes.
class Pooling {
 public:
  using WindowAt = c10::function_ref<PoolWindow(int axis, int64_t position)>;

  Pooling(const at::Tensor& q, const ImageShape& shape, const Extents& extents, const Extents& dilation,
          at::ScalarType dtype, WindowAt windowAt)
      : input_(channelsLast(q, shape.channelDim)),
        output_(emptyChannelsLast(shape.with(shape.channels, extents), shape.channelDim, dtype)),
        windows_(extents[0] + extents[1] + extents[2]),
        args_{.input = input_.const_data_ptr<uint8_t>(), .channels = shape.channels, .axes = {}} {
    PoolWindow* window = windows_.data();
    for (int axis = 0; axis < 3; ++axis) {
      args_.axes[axis] = {shape.extents[axis], extents[axis], dilation[axis], window};
      for (int64_t position = 0; position < extents[axis]; ++position) *window++ = windowAt(axis, position);
    }
  }

  at::Tensor maximum() const {
    auto* output = output_.mutable_data_ptr<uint8_t>();
    return run([&](const kernels::PoolArgs& args) {
      JITQUANT_DISPATCH(activeIsa(), kernels::maxPool)(args, output);
    });
  }

  at::Tensor average(const char* op, double xScale, int64_t xZeroPoint, const OutputFormat& format) const {
    const float scale = format.relative(checkedScale(op, "x_scale", xScale));
    const int32_t zeroPoint = checkedZeroPoint(op, "x_zero_point", xZeroPoint);
    const kernels::Epilogue epilogue = format.epilogue(output_);
    return run([&](const kernels::PoolArgs& args) {
      JITQUANT_DISPATCH(activeIsa(), kernels::averagePool)(args, scale, zeroPoint, epilogue);
    });
  }

 private:
  at::Tensor run(c10::function_ref<void(const kernels::PoolArgs&)> kernel) const {
    if (output_.numel() == 0) return output_;
    int64_t pixelCost = args_.channels * kElementCost / 4;
    for (const kernels::PoolAxis& axis : args_.axes) pixelCost *= axis.windows[axis.output / 2].count;
    parallelRanges(output_.numel() / args_.channels, pixelCost, 1, [&](Range range) {
      kernels::PoolArgs part = args_;
      part.pixelBegin = range.begin;
      part.pixelEnd = range.end;
      kernel(part);
    });
    return output_;
  }

  at::Tensor input_;
  at::Tensor output_;
  Scratch<PoolWindow> windows_;
  kernels::PoolArgs args_;
};

constexpr const char* kMaxPool[] = {"max_pool1d", "max_pool2d", "max_pool3d"};
constexpr const char* kAvgPool[] = {"avg_pool1d", "avg_pool2d", "avg_pool3d"};
constexpr const char* kAdaptivePool[] = {"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"};

template <int kDims>
at::Tensor maxPool(const at::Tensor& q, at::IntArrayRef kernelSize, at::IntArrayRef stride,
                   at::IntArrayRef padding, at::IntArrayRef dilation, bool ceilMode) {
  const char* op = kMaxPool[kDims - 1];
  const ImageShape shape = checkedInput(op, q, kDims);
  const RegularWindows windows(op, shape, kernelSize, stride, padding, dilation, ceilMode);
  const auto windowAt = [&](int axis, int64_t position) { return windows.at(axis, position); };
  return Pooling(q, shape, windows.output, windows.dilation, at::kByte, windowAt).maximum();
}

template <int kDims>
at::Tensor avgPool(const at::Tensor& q, double xScale, int64_t xZeroPoint, at::IntArrayRef kernelSize,
                   at::IntArrayRef stride, at::IntArrayRef padding, bool ceilMode, bool countIncludePad,
                   std::optional<int64_t> divisor, std::optional<double> scale, int64_t zeroPoint,
                   std::optional<double> min, std::optional<double> max) {
  const char* op = kAvgPool[kDims - 1];
  const ImageShape shape = checkedInput(op, q, kDims);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const RegularWindows windows(op, shape, kernelSize, stride, padding, 1, ceilMode);
  TORCH_CHECK(divisor != 0, "jitquant::", op, ": divisor_override must not be zero");
  for (int axis = 0; kDims == 3 && axis < 3; ++axis) {  // a rule that aten has only in three dimensions
    TORCH_CHECK(shape.extents[axis] >= windows.kernel[axis], "jitquant::", op, ": q of shape ", q.sizes(),
                " is smaller than kernel_size ", kernelSize);
  }
  const auto windowAt = [&](int axis, int64_t position) {
    PoolWindow window = windows.at(axis, position);
    if (!countIncludePad) window.divisor = window.count;
    if (divisor) window.divisor = axis == 0 ? *divisor : 1;
    return window;
  };
  return Pooling(q, shape, windows.output, windows.dilation, format.dtype(), windowAt)
      .average(op, xScale, xZeroPoint, format);
}

at::Tensor avgPool1d(const at::Tensor& q, double xScale, int64_t xZeroPoint, at::IntArrayRef kernelSize,
                     at::IntArrayRef stride, at::IntArrayRef padding, bool ceilMode, bool countIncludePad,
                     std::optional<double> scale, int64_t zeroPoint, std::optional<double> min,
                     std::optional<double> max) {
  return avgPool<1>(q, xScale, xZeroPoint, kernelSize, stride, padding, ceilMode, countIncludePad,
                    std::nullopt, scale, zeroPoint, min, max);
}

template <int kDims>
at::Tensor adaptiveAvgPool(const at::Tensor& q, double xScale, int64_t xZeroPoint, at::IntArrayRef outputSize,
                           std::optional<double> scale, int64_t zeroPoint, std::optional<double> min,
                           std::optional<double> max) {
  const char* op = kAdaptivePool[kDims - 1];
  const ImageShape shape = checkedInput(op, q, kDims);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const Extents output = trailingExtents(perAxis(op, "output_size", outputSize, kDims, 0), kDims);
  const auto windowAt = [&](int axis, int64_t position) {
    const int64_t first = position * shape.extents[axis] / output[axis];
    const int64_t count = kernels::divideUp((position + 1) * shape.extents[axis], output[axis]) - first;
    return PoolWindow{first, count, count};
  };
  return Pooling(q, shape, output, {1, 1, 1}, format.dtype(), windowAt)
      .average(op, xScale, xZeroPoint, format);
}

template <int kDims>
void definePools(torch::Library& m) {
  const std::string list = c10::str("int[", kDims, "] ");
  const std::string window = c10::str(list, "kernel_size, ", list, "stride=[], ", list, "padding=0, ");
  const char* input = "(Tensor q, float x_scale, int x_zero_point, ";
  const char* epilogue = JITQUANT_EPILOGUE_SCHEMA ") -> Tensor";
  const std::string average =
      c10::str(kAvgPool[kDims - 1], input, window, "bool ceil_mode=False, bool count_include_pad=True, ");
  m.def(c10::str(kMaxPool[kDims - 1], "(Tensor q, ", window, list,
                 "dilation=1, bool ceil_mode=False) -> Tensor")
            .c_str(),
        &maxPool<kDims>);
  if constexpr (kDims == 1) {
    m.def(c10::str(average, epilogue).c_str(), &avgPool1d);
  } else {
    m.def(c10::str(average, "int? divisor_override=None, ", epilogue).c_str(), &avgPool<kDims>);
  }
  m.def(c10::str(kAdaptivePool[kDims - 1], input, list, "output_size, ", epilogue).c_str(),
        &adaptiveAvgPool<kDims>);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  definePools<1>(m);
  definePools<2>(m);
  definePools<3>(m);
}

}  // namespace jitquant::ops
