#include "ops/static/layers/layer.h"

#include "ops/runtime/active_isa.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/tensors.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {
namespace {

bool canFuse(const at::Tensor& residual, at::IntArrayRef sizes) {
  return residual.is_cpu() && residual.layout() == at::kStrided && residual.sizes() == sizes &&
         (residual.scalar_type() == at::kByte || residual.scalar_type() == at::kFloat);
}

void checkResidualIsFinite(const char* op, const at::Tensor& residual) {
  const auto* values = residual.const_data_ptr<float>();
  const auto allFinite = JITQUANT_DISPATCH(activeIsa(), kernels::allFinite);
  parallelRanges(residual.numel(), kElementCost, 64, [&](Range range) {
    checkFinite(op, "residual", allFinite(values + range.begin, range.size()));
  });
}

}  // namespace

LayerCall::LayerCall(const char* op, const at::Tensor& x, double xScale, int64_t xZeroPoint,
                     const OutputFormat& format, const std::optional<at::Tensor>& residual,
                     double residualScale, int64_t residualZeroPoint, OutputActivation activation)
    : op(op),
      x(x),
      xScale(checkedScale(op, "x_scale", xScale)),
      xZeroPoint(checkedZeroPoint(op, "x_zero_point", xZeroPoint)),
      format(format),
      residual(residual && residual->defined() ? &*residual : nullptr),
      residualScale(checkedScale(op, "residual_scale", residualScale)),
      residualZeroPoint(checkedZeroPoint(op, "residual_zero_point", residualZeroPoint)),
      activation(std::move(activation)) {
  checkTensor(op, "x", x, {at::kByte, at::kFloat});
}

at::Tensor LayerCall::run(at::IntArrayRef sizes, at::IntArrayRef strides, double largestOutput,
                          Compute compute) const {
  const bool fused = !residual || canFuse(*residual, sizes);
  const OutputFormat direct = fused ? format : OutputFormat();
  at::Tensor output = emptyStrided(sizes, strides, direct.dtype());
  kernels::Epilogue epilogue = direct.epilogue(output);
  epilogue.plain = epilogue.bytes && !residual && largestOutput * epilogue.inverseScale < 2e9;
  at::Tensor addend;
  if (residual && fused) {
    addend = laidOutAs(*residual, strides);
    direct.addResidual(epilogue, addend, residualScale, residualZeroPoint);
    if (epilogue.residualFloats && epilogue.bytes) checkResidualIsFinite(op, addend);
  }
  activation.addTo(epilogue);
  if (output.numel() > 0) compute(epilogue, epilogue.activates() ? xScale : direct.relative(xScale));
  return fused ? output : finish(output);
}

at::Tensor LayerCall::finish(const at::Tensor& result) const {
  const bool quantized = residual->scalar_type() == at::kByte;
  if (quantized) checkTensor(op, "residual", *residual, {at::kByte});
  return format.finish(op,
                       result.add(quantized ? dequantizeTensor(*residual, residualScale, residualZeroPoint)
                                            : residual->detach()));
}

}  // namespace jitquant::ops
