#include "ops/static/values/quantize.h"

#include <torch/library.h>

#include "ops/runtime/active_isa.h"
#include "ops/static/values/follower.h"
#include "ops/static/values/samples.h"

namespace jitquant::ops {

ConversionPlan::ConversionPlan(const TensorSpec& output, at::ScalarType byteType, std::optional<int64_t> axis)
    : Plan(output),
      channels_(axis ? output_.sizes[*axis] : 1),
      run_(axis ? output_.strides[*axis] : 0),
      isSigned_(byteType == at::kChar) {
  work_ = Work::ofElements(output_.numel(), kElementCost);
}

template <class Convert>
void ConversionPlan::forEachPiece(const Operands& operands, Range elements, const Convert& convert) const {
  if (channels_ == 1) {
    return convert(elements.begin, elements.size(), {operands.scales, operands.zeroPoints, false, isSigned_});
  }
  const bool perElement = run_ == 1;
  const int64_t period = perElement ? channels_ : run_;
  for (int64_t i = elements.begin; i < elements.end;) {
    const int64_t channel = i / run_ % channels_;
    const int64_t count = std::min(elements.end - i, period - i % period);
    convert(i, count, {operands.scales + channel, operands.zeroPoints + channel, perElement, isSigned_});
    i += count;
  }
}

bool QuantizePlan::run(const Operands& operands, void* output, Part part) const {
  const auto kernel = JITQUANT_DISPATCH(activeIsa(), kernels::quantize);
  bool finite = true;
  forEachPiece(operands, part.rows, [&](int64_t i, int64_t count, const kernels::Quantization& quantization) {
    finite &= kernel(static_cast<const float*>(operands.input) + i, quantization,
                     static_cast<uint8_t*>(output) + i, count);
  });
  return finite;
}

void DequantizePlan::run(const Operands& operands, void* output, Part part) const {
  const auto kernel = JITQUANT_DISPATCH(activeIsa(), kernels::dequantize);
  forEachPiece(operands, part.rows, [&](int64_t i, int64_t count, const kernels::Quantization& quantization) {
    kernel(static_cast<const uint8_t*>(operands.input) + i, quantization, static_cast<float*>(output) + i,
           count);
  });
}

namespace {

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

at::Tensor quantize(const at::Tensor& x, double scale, int64_t zeroPoint, at::ScalarType dtype,
                    std::optional<double> quietBelow, double faintBelow) {
  const char* op = "quantize";
  checkQuantizeTypes(op, x, dtype);
  if (quietBelow) {
    TORCH_CHECK_VALUE(dtype == at::kByte, "jitquant::quantize: quiet_below is only for uint8");
    return roundWhereFitting(
        op, "x", x, {checkedScale(op, "scale", scale), checkedZeroPoint(op, "zero_point", zeroPoint)},
        *quietBelow, faintBelow);
  }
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
  return execute(QuantizePlan(TensorSpec::of(input, dtype), axis),
                 {input.const_data_ptr(), quantization.scales.data(), quantization.zeroPoints.data()}, op,
                 "x");
}

at::Tensor dequantizePerChannel(const at::Tensor& q, const at::Tensor& scales, const at::Tensor& zeroPoints,
                                int64_t axis) {
  const char* op = "dequantize_per_channel";
  checkTensor(op, "q", q, {at::kByte, at::kChar});
  axis = checkedAxis(op, q, axis);
  const ChannelQuantization quantization(op, scales, zeroPoints, q.size(axis), q.scalar_type());
  const at::Tensor input = dense(q);
  return execute(DequantizePlan(TensorSpec::of(input), axis),
                 {input.const_data_ptr(), quantization.scales.data(), quantization.zeroPoints.data()});
}

}  // namespace

at::Tensor quantizeTensor(const char* op, const char* name, const at::Tensor& x, float scale,
                          int32_t zeroPoint, at::ScalarType dtype) {
  const at::Tensor input = dense(x);
  return execute(QuantizePlan(TensorSpec::of(input, dtype)), {input.const_data_ptr(), &scale, &zeroPoint}, op,
                 name);
}

at::Tensor dequantizeTensor(const at::Tensor& q, float scale, int32_t zeroPoint) {
  const at::Tensor input = dense(q);
  return execute(DequantizePlan(TensorSpec::of(input)), {input.const_data_ptr(), &scale, &zeroPoint});
}

// In a schema, dtype 0 is uint8 and 1 is int8.
TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(
      "quantize(Tensor x, float scale, int zero_point, ScalarType dtype=0, " JITQUANT_FOLLOWER_FITTING_SCHEMA
      ") -> Tensor",
      &quantize);
  m.def("dequantize(Tensor q, float scale, int zero_point) -> Tensor", &dequantize);
  m.def(
      "quantize_per_channel(Tensor x, Tensor scales, Tensor zero_points, int axis, ScalarType dtype=1) -> "
      "Tensor",
      &quantizePerChannel);
  m.def("dequantize_per_channel(Tensor q, Tensor scales, Tensor zero_points, int axis) -> Tensor",
        &dequantizePerChannel);
}

}  // namespace jitquant::ops
