// Operators that work row by row ahead of a dynamic layer: rotation and quantization.
#include "ops/dynamic/quantize_rows.h"

#include <torch/library.h>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/scratch.h"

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
  at::Tensor output = emptyActivation(x.sizes(), at::kFloat);
  float* target = output.mutable_data_ptr<float>();
  const auto rotateRow = JITQUANT_DISPATCH(activeIsa(), kernels::rotateRow);
  parallelRows(input.count, input.features, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) rotateRow(input[r], input.features, target + r * input.features);
  });
  return output;
}

std::tuple<at::Tensor, at::Tensor> quantizeRows(const at::Tensor& x, bool rotate, const OptionalTensor& shift,
                                                const OptionalTensor& gain) {
  const char* op = "quantize_rows";
  const FloatRows input(op, "x", x);
  const RowQuantizer quantizer(op, input.features, rotate, shift, gain);
  const QuantizedTensor output(x.sizes());
  parallelRows(input.count, input.features, [&](int64_t begin, int64_t end) {
    quantizer.quantize(input[begin], input.stride, end - begin, output.rows.from(begin));
  });
  return {output.levels, output.params};
}

at::Tensor dequantizeRows(const at::Tensor& q, const at::Tensor& rowParams) {
  const QuantizedTensor input("dequantize_rows", q, rowParams);
  at::Tensor output = emptyActivation(q.sizes(), at::kFloat);
  float* target = output.mutable_data_ptr<float>();
  const auto dequantizeRow = JITQUANT_DISPATCH(activeIsa(), kernels::dequantizeRow);
  parallelRows(input.count, input.features, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r)
      dequantizeRow(input.rows.from(r).levels, input.features, input.rows.params[r],
                    target + r * input.features);
  });
  return output;
}

}  // namespace

QuantizedTensor::QuantizedTensor(c10::IntArrayRef sizes)
    : QuantizedTensor("quantize_rows", emptyActivation(sizes, at::kByte), emptyRows(sizes, kParamsPerRow)) {}

QuantizedTensor::QuantizedTensor(const char* op, const at::Tensor& q, const at::Tensor& rowParams)
    : levels(q.contiguous()),
      params(checkedParams(op, q, rowParams).contiguous()),
      rows{levels.data_ptr<uint8_t>(), q.size(-1), static_cast<kernels::RowParams*>(params.data_ptr())},
      count(params.numel() / kParamsPerRow),
      features(q.size(-1)) {}

RowQuantizer::RowQuantizer(const char* op, int64_t features, bool rotate, const OptionalTensor& shift,
                           const OptionalTensor& gain)
    : features_(features),
      shift_(op, "shift", shift, features),
      gain_(op, "gain", gain, features),
      transform_{shift_.data(), gain_.data(), rotate} {}

void RowQuantizer::quantize(const float* input, int64_t stride, int64_t count, QuantizedRows output) const {
  const Scratch<float> scratch(2 * features_);
  JITQUANT_DISPATCH(activeIsa(), kernels::quantizeRows)(input, stride, count, features_, transform_,
                                                        scratch.data(), output);
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("rotate(Tensor x) -> Tensor", rotate);
  m.def("quantize_rows(Tensor x, " JITQUANT_ROW_TRANSFORM_SCHEMA ") -> (Tensor, Tensor)", quantizeRows);
  m.def("dequantize_rows(Tensor q, Tensor row_params) -> Tensor", dequantizeRows);
}

}  // namespace jitquant::ops
