#include "ops/static/layers/layer.h"

#include "ops/runtime/active_isa.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {
namespace {

at::Tensor checkedGains(const char* op, const OptionalTensor& gains, const OutputActivation& activation,
                        int64_t columns) {
  if (!gains) return {};
  checkTensor(op, "gains", *gains, {at::kFloat});
  TORCH_CHECK_VALUE(!activation.isNone(), "jitquant::", op,
                    ": gains need an activation. Without one, multiply the weight's scales and bias.");
  TORCH_CHECK_VALUE(gains->numel() == columns, "jitquant::", op, ": gains must have ", columns,
                    " elements, but has ", gains->numel());
  at::Tensor dense = gains->contiguous();
  checkFinite(op, "gains",
              JITQUANT_DISPATCH(activeIsa(), kernels::allFinite)(dense.const_data_ptr<float>(), columns));
  return dense;
}

void checkResidualIsFinite(const char* op, const at::Tensor& residual) {
  const auto* values = residual.const_data_ptr<float>();
  const auto allFinite = JITQUANT_DISPATCH(activeIsa(), kernels::allFinite);
  parallelRanges(residual.numel(), kElementCost, 64, [&](Range range) {
    checkFinite(op, "residual", allFinite(values + range.begin, range.size()));
  });
}

}  // namespace

LayerOperands::Scaling LayerOperands::scaling(void* output, double largestOutput) const {
  Scaling result{format.epilogue(output), activation.isNone() ? format.relative(x.scale) : x.scale};
  kernels::Epilogue& epilogue = result.epilogue;
  epilogue.plain =
      epilogue.bytes && !residual.bytes && !residual.floats && largestOutput * epilogue.inverseScale < 2e9;
  format.addResidual(epilogue, residual);
  activation.addTo(epilogue, gains);
  return result;
}

LayerCall::LayerCall(const char* op, const at::Tensor& x, double xScale, int64_t xZeroPoint,
                     const OutputFormat& format, const OptionalTensor& residual, double residualScale,
                     int64_t residualZeroPoint, const OutputActivation& activation,
                     const OptionalTensor& gains, int64_t columns)
    : op_(op),
      format_(format),
      activation_(activation),
      gains_(checkedGains(op, gains, activation, columns)),
      x_(x),
      xScale_(checkedScale(op, "x_scale", xScale)),
      xZeroPoint_(checkedZeroPoint(op, "x_zero_point", xZeroPoint)),
      residual_(residual && residual->defined() ? &*residual : nullptr),
      residualScale_(checkedScale(op, "residual_scale", residualScale)),
      residualZeroPoint_(checkedZeroPoint(op, "residual_zero_point", residualZeroPoint)) {
  checkTensor(op, "x", x, {at::kByte, at::kFloat});
}

bool LayerCall::canFuse(at::IntArrayRef sizes) const {
  return !residual_ ||
         (residual_->is_cpu() && residual_->layout() == at::kStrided && residual_->sizes() == sizes &&
          (residual_->scalar_type() == at::kByte || residual_->scalar_type() == at::kFloat));
}

at::Tensor LayerCall::inputAs(const TensorSpec& wanted) const {
  if (x_.scalar_type() == wanted.dtype) return laidOutAs(x_, wanted.strides);
  return laidOutAs(quantizeTensor(op_, "x", x_, xScale_, xZeroPoint_), wanted.strides);
}

at::Tensor LayerCall::residualAs(const TensorSpec& output) const {
  if (!residual_) return {};
  at::Tensor addend = laidOutAs(*residual_, output.strides);
  if (addend.scalar_type() == at::kFloat && output.dtype == at::kByte) checkResidualIsFinite(op_, addend);
  return addend;
}

LayerOperands LayerCall::operands(const at::Tensor& input, const at::Tensor& addend) const {
  return {realValues(input, xScale_, xZeroPoint_), format_,
          addend.defined() ? realValues(addend, residualScale_, residualZeroPoint_) : kernels::RealValues(),
          activation_, gains_.defined() ? gains_.const_data_ptr<float>() : nullptr};
}

LayerCall LayerCall::beforeResidual() const {
  LayerCall call = *this;
  call.format_ = OutputFormat();
  call.residual_ = nullptr;
  return call;
}

at::Tensor LayerCall::addResidual(const at::Tensor& result) const {
  const bool quantized = residual_->scalar_type() == at::kByte;
  if (quantized) checkTensor(op_, "residual", *residual_, {at::kByte});
  return format_.finish(
      op_, result.add(quantized ? dequantizeTensor(*residual_, residualScale_, residualZeroPoint_)
                                : residual_->detach()));
}

}  // namespace jitquant::ops
