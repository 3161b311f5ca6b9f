#include "kernels/prelu.h"

#include <torch/library.h>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/tensors.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {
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
  at::Tensor output = emptyStrided(input.sizes(), input.strides(), format.dtype());
  if (output.numel() == 0) return output;
  const kernels::Epilogue epilogue = format.epilogue(output);
  forEachChannelRun({operand.valuesIn(input), 1, input.numel() / channels, channels},
                    slopes.const_data_ptr<float>(), nullptr, [&](const ChannelRun& run) {
                      const bool finite = JITQUANT_DISPATCH(activeIsa(), kernels::prelu)(
                          run.input, run.factors, run.count, epilogue, run.start);
                      checkFinite(op, "the result", finite || !epilogue.bytes);
                    });
  return output;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("prelu(" JITQUANT_OPERAND_SCHEMA("x") ", Tensor weight, " JITQUANT_EPILOGUE_SCHEMA ") -> Tensor",
        &prelu);
}

}  // namespace jitquant::ops
