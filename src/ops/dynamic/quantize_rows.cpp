#include "ops/dynamic/quantize_rows.h"

#include <torch/library.h>

#include "ops/runtime/active_isa.h"

namespace jitquant::ops {
namespace {

constexpr int64_t kParamsPerRow = sizeof(kernels::RowParams) / sizeof(float);

at::Tensor checkedParams(const char* op, const at::Tensor& q, const at::Tensor& params) {
  checkTensor(op, "q", q, {at::kByte});
  checkTensor(op, "row_params", params, {at::kFloat});
  const int64_t leading = q.dim() - 1;
  TORCH_CHECK_VALUE(leading >= 0 && params.dim() == q.dim() && params.size(-1) == kParamsPerRow &&
                        params.sizes().slice(0, leading) == q.sizes().slice(0, leading),
                    "jitquant::", op, ": row_params of shape ", params.sizes(),
                    " do not belong to q of shape ", q.sizes(), ". Pass both results of one quantize_rows.");
  return params;
}

at::Tensor rotate(const at::Tensor& x) {
  const FloatRows input("rotate", "x", x);
  return execute(RotatePlan(x.sizes()), input);
}

std::tuple<at::Tensor, at::Tensor> quantizeEachRow(const at::Tensor& x, bool rotate,
                                                   const OptionalTensor& shift, const OptionalTensor& gain,
                                                   int64_t bits) {
  const char* op = "quantize_rows";
  const FloatRows input(op, "x", x);
  const RowTransformArguments arguments(op, input.features, rotate, shift, gain, bits);
  const QuantizedTensor output(x.sizes());
  runInParallel(QuantizeRowsPlan(x.sizes()), {input, arguments.transform(), output.rows.params},
                output.rows.levels);
  return {output.levels, output.params};
}

at::Tensor dequantizeRows(const at::Tensor& q, const at::Tensor& rowParams) {
  const QuantizedTensor input("dequantize_rows", q, rowParams);
  return execute(DequantizeRowsPlan(q.sizes()), input.rows);
}

}  // namespace

QuantizedTensor::QuantizedTensor(c10::IntArrayRef sizes)
    : QuantizedTensor("quantize_rows", emptyActivation(sizes, at::kByte),
                      floatRows(sizes, kParamsPerRow).allocate()) {}

QuantizedTensor::QuantizedTensor(const char* op, const at::Tensor& q, const at::Tensor& rowParams)
    : levels(q.contiguous()),
      params(checkedParams(op, q, rowParams).contiguous()),
      rows{levels.data_ptr<uint8_t>(), q.size(-1), static_cast<kernels::RowParams*>(params.data_ptr())},
      count(params.numel() / kParamsPerRow),
      features(q.size(-1)) {}

void quantizeRows(RowPointer input, int64_t count, int64_t features, const kernels::RowTransform& transform,
                  const QuantizedRows& output) {
  const Scratch<float> scratch(2 * features);
  JITQUANT_DISPATCH(activeIsa(), kernels::quantizeRows)(input.data, input.stride, count, features, transform,
                                                        scratch.data(), output);
}

void RotatePlan::run(const Operands& x, void* output, Part part) const {
  const auto rotateRow = JITQUANT_DISPATCH(activeIsa(), kernels::rotateRow);
  for (int64_t r = part.rows.begin; r < part.rows.end; ++r)
    rotateRow(x[r], features_, static_cast<float*>(output) + r * features_);
}

void QuantizeRowsPlan::run(const Operands& operands, void* output, Part part) const {
  const QuantizedRows rows{static_cast<uint8_t*>(output), features_, operands.params};
  quantizeRows(operands.x.from(part.rows.begin), part.rows.size(), features_, operands.transform,
               rows.from(part.rows.begin));
}

void DequantizeRowsPlan::run(const Operands& q, void* output, Part part) const {
  const auto dequantizeRow = JITQUANT_DISPATCH(activeIsa(), kernels::dequantizeRow);
  for (int64_t r = part.rows.begin; r < part.rows.end; ++r)
    dequantizeRow(q.from(r).levels, features_, q.params[r], static_cast<float*>(output) + r * features_);
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("rotate(Tensor x) -> Tensor", rotate);
  m.def("quantize_rows(Tensor x, " JITQUANT_ROW_TRANSFORM_SCHEMA ", int bits=8) -> (Tensor, Tensor)",
        quantizeEachRow);
  m.def("dequantize_rows(Tensor q, Tensor row_params) -> Tensor", dequantizeRows);
}

}  // namespace jitquant::ops
