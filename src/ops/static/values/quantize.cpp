#include "ops/static/values/quantize.h"

#include <c10/core/WrapDimMinimal.h>
#include <torch/library.h>

#include "kernels/quantize.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/tensors.h"

namespace jitquant::ops {
namespace {

// In a dense tensor, element i belongs to channel i / run % count.
struct Channels {
  const float* scales = nullptr;
  const int32_t* zeroPoints = nullptr;
  int64_t count = 1;
  int64_t run = 0;
};

// Calls convert(first element, count, quantization) on pieces that one kernel call can take.
template <class Convert>
void forEachPiece(int64_t elements, const Channels& channels, at::ScalarType dtype, const Convert& convert) {
  const bool perElement = channels.count > 1 && channels.run == 1;
  const int64_t period = channels.count == 1 ? elements : perElement ? channels.count : channels.run;
  parallelRanges(elements, kElementCost, 64, [&](Range range) {
    for (int64_t i = range.begin; i < range.end;) {
      const int64_t channel = channels.count == 1 ? 0 : i / channels.run % channels.count;
      const int64_t count = std::min(range.end - i, period - i % period);
      convert(i, count,
              {channels.scales + channel, channels.zeroPoints + channel, perElement, dtype == at::kChar});
      i += count;
    }
  });
}

at::Tensor quantizeDense(const char* op, const char* name, const at::Tensor& x, const Channels& channels,
                         at::ScalarType dtype) {
  at::Tensor q = emptyStrided(x.sizes(), x.strides(), dtype);
  const auto* input = x.const_data_ptr<float>();
  auto* output = static_cast<uint8_t*>(q.mutable_data_ptr());
  const auto kernel = JITQUANT_DISPATCH(activeIsa(), kernels::quantize);
  forEachPiece(x.numel(), channels, dtype,
               [&](int64_t i, int64_t count, const kernels::Quantization& quantization) {
                 checkFinite(op, name, kernel(input + i, quantization, output + i, count));
               });
  return q;
}

at::Tensor dequantizeDense(const at::Tensor& q, const Channels& channels) {
  at::Tensor x = emptyStrided(q.sizes(), q.strides(), at::kFloat);
  const auto* input = static_cast<const uint8_t*>(q.const_data_ptr());
  auto* output = x.mutable_data_ptr<float>();
  const auto kernel = JITQUANT_DISPATCH(activeIsa(), kernels::dequantize);
  forEachPiece(q.numel(), channels, q.scalar_type(),
               [&](int64_t i, int64_t count, const kernels::Quantization& quantization) {
                 kernel(input + i, quantization, output + i, count);
               });
  return x;
}

void checkQuantizeTypes(const char* op, const at::Tensor& x, at::ScalarType dtype) {
  checkTensor(op, "x", x, {at::kFloat});
  TORCH_CHECK_TYPE(dtype == at::kByte || dtype == at::kChar, "jitquant::", op,
                   ": dtype must be uint8 or int8, but got ", c10::getDtypeNames(dtype).first);
}

int64_t checkedAxis(const char* op, const at::Tensor& x, int64_t axis) {
  TORCH_CHECK_INDEX(axis >= -x.dim() && axis < x.dim(), "jitquant::", op, ": axis ", axis,
                    " is out of range for a tensor of ", x.dim(), " dimensions");
  return axis < 0 ? axis + x.dim() : axis;
}

Channels alongAxis(const ChannelQuantization& quantization, const at::Tensor& x, int64_t axis) {
  return {quantization.scales.data(), quantization.zeroPoints.data(), x.size(axis), x.stride(axis)};
}

at::Tensor quantize(const at::Tensor& x, double scale, int64_t zeroPoint, at::ScalarType dtype) {
  const char* op = "quantize";
  checkQuantizeTypes(op, x, dtype);
  return quantizeTensor(op, "x", x, checkedScale(op, "scale", scale),
                        checkedZeroPoint(op, "zero_point", zeroPoint, dtype), dtype);
}

at::Tensor dequantize(const at::Tensor& q, double scale, int64_t zeroPoint) {
  const char* op = "dequantize";
  checkTensor(op, "q", q, {at::kByte, at::kChar});
  return dequantizeTensor(q, checkedScale(op, "scale", scale),
                          checkedZeroPoint(op, "zero_point", zeroPoint, q.scalar_type()));
}

at::Tensor quantizePerChannel(const at::Tensor& x, const at::Tensor& scales, const at::Tensor& zeroPoints,
                              int64_t axis, at::ScalarType dtype) {
  const char* op = "quantize_per_channel";
  checkQuantizeTypes(op, x, dtype);
  axis = checkedAxis(op, x, axis);
  const ChannelQuantization quantization(op, scales, zeroPoints, x.size(axis), dtype);
  const at::Tensor input = dense(x);
  return quantizeDense(op, "x", input, alongAxis(quantization, input, axis), dtype);
}

at::Tensor dequantizePerChannel(const at::Tensor& q, const at::Tensor& scales, const at::Tensor& zeroPoints,
                                int64_t axis) {
  const char* op = "dequantize_per_channel";
  checkTensor(op, "q", q, {at::kByte, at::kChar});
  axis = checkedAxis(op, q, axis);
  const ChannelQuantization quantization(op, scales, zeroPoints, q.size(axis), q.scalar_type());
  const at::Tensor input = dense(q);
  return dequantizeDense(input, alongAxis(quantization, input, axis));
}

}  // namespace

at::Tensor quantizeTensor(const char* op, const char* name, const at::Tensor& x, float scale,
                          int32_t zeroPoint, at::ScalarType dtype) {
  return quantizeDense(op, name, dense(x), {&scale, &zeroPoint}, dtype);
}

at::Tensor dequantizeTensor(const at::Tensor& q, float scale, int32_t zeroPoint) {
  return dequantizeDense(dense(q), {&scale, &zeroPoint});
}

// In a schema, dtype 0 is uint8 and 1 is int8.
TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("quantize(Tensor x, float scale, int zero_point, ScalarType dtype=0) -> Tensor", &quantize);
  m.def("dequantize(Tensor q, float scale, int zero_point) -> Tensor", &dequantize);
  m.def(
      "quantize_per_channel(Tensor x, Tensor scales, Tensor zero_points, int axis, ScalarType dtype=1) -> "
      "Tensor",
      &quantizePerChannel);
  m.def("dequantize_per_channel(Tensor q, Tensor scales, Tensor zero_points, int axis) -> Tensor",
        &dequantizePerChannel);
}

}  // namespace jitquant::ops
