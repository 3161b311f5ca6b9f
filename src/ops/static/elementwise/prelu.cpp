#include "ops/static/elementwise/prelu.h"

#include "kernels/prelu.h"
#include "ops/runtime/active_isa.h"
#include "ops/static/values/follower.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {

bool PreluPlan::run(const Operands& operands, void* output, Part part) const {
  const Kernel kernel = [](const kernels::RealValues& input, const float* slopes, const float* /*offsets*/,
                           int64_t count, const kernels::Epilogue& epilogue, int64_t start) {
    return JITQUANT_DISPATCH(activeIsa(), kernels::prelu)(input, slopes, count, epilogue, start);
  };
  return apply(kernel, operands, output, part.rows);
}

namespace {

at::Tensor prelu(const at::Tensor& x, double xScale, int64_t xZeroPoint, const at::Tensor& weight,
                 std::optional<double> scale, int64_t zeroPoint, std::optional<double> min,
                 std::optional<double> max) {
  const char* op = "prelu";
  checkTensor(op, "x", x, {at::kByte, at::kFloat});
  checkTensor(op, "weight", weight, {at::kFloat});
  const int64_t channels = weight.numel();
  TORCH_CHECK_VALUE(
      weight.dim() <= 1 && (channels == 1 || (x.dim() >= 2 && x.size(1) == channels)),
      "jitquant::prelu: weight must have one slope, or one per index of x's dimension 1, but its shape is ",
      weight.sizes(), " and that of x is ", x.sizes());
  const Operand operand(op, "x", x, xScale, xZeroPoint);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const at::Tensor input = channels == 1 ? dense(x) : channelsLast(x, 1), slopes = weight.contiguous();
  return execute(PreluPlan(TensorSpec::of(input, format.dtype()), channels),
                 {operand.valuesIn(input), slopes.const_data_ptr<float>(), nullptr, format}, op,
                 "the result");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  defineFollower(
      m, "prelu(" JITQUANT_OPERAND_SCHEMA("x") ", Tensor weight, " JITQUANT_EPILOGUE_SCHEMA ") -> Tensor",
      &prelu);
}

}  // namespace jitquant::ops
