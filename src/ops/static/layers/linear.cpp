#include "ops/static/layers/linear.h"

#include <torch/library.h>

#include <cstring>

#include "kernels/conv.h"
#include "kernels/quantize.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/float_rows.h"
#include "ops/runtime/scratch.h"

namespace jitquant::ops {

LinearPlan::LinearPlan(const PackedLinear& weight, at::IntArrayRef inputSizes, at::ScalarType inputType,
                       at::ScalarType dtype)
    : Plan(TensorSpec::contiguous(withFeatures(inputSizes, weight.outFeatures()), dtype)),
      weight_(&weight),
      input_(TensorSpec::contiguous(inputSizes, inputType)) {
  work_ =
      Work::ofMultiply(rowCount(inputSizes), weight.outFeatures(), weight.inFeatures(), weight.inFeatures());
}

bool LinearPlan::run(const Operands& operands, void* output, Part part) const {
  const kernels::RealValues& x = operands.x;
  const LayerOperands::Scaling scaling = operands.scaling(output, weight_->largestOutput(x.scale));
  const kernels::PackedMatrix matrix = weight_->matrix();
  const kernels::Isa isa = activeIsa();
  const int64_t features = weight_->inFeatures();
  const Range rows = part.rows;
  const auto multiply = [&](const uint8_t* bytes, int64_t firstRow, int64_t count) {
    const int64_t segmentOffset = 0;
    const kernels::ConvArgs args{.input = bytes,
                                 .grid = {.sizes = {1, 1, count}, .steps = {0, 0, features}},
                                 .segmentOffsets = &segmentOffset,
                                 .inputScale = scaling.inputScale,
                                 .inputZeroPoint = x.zeroPoint,
                                 .pixelEnd = count,
                                 .columnBegin = part.columns.begin,
                                 .columnEnd = part.columns.end,
                                 .outputStart = firstRow * matrix.columns,
                                 .outputStride = matrix.columns,
                                 .epilogue = scaling.epilogue};
    JITQUANT_DISPATCH(isa, kernels::convolve)(args, matrix);
  };

  if (x.bytes && features == matrix.depth) {
    multiply(x.bytes + rows.begin * features, rows.begin, rows.size());
    return true;
  }
  // Rows are converted a block at a time, so that they are used while in cache. The tile reads whole steps,
  // so it may pass the end of the last row.
  const int64_t blockRows = weight_->tile().blockRows;
  const Scratch<uint8_t> staged(std::min(rows.size(), blockRows) * features + kernels::kDepthStep);
  for (int64_t row = rows.begin; row < rows.end; row += blockRows) {
    const int64_t count = std::min(rows.end - row, blockRows);
    if (x.bytes) {
      std::memcpy(staged.data(), x.bytes + row * features, count * features);
    } else if (!JITQUANT_DISPATCH(isa, kernels::quantize)(x.floats + row * features, {&x.scale, &x.zeroPoint},
                                                          staged.data(), count * features)) {
      return false;
    }
    multiply(staged.data(), row, count);
  }
  return true;
}

namespace {

at::Tensor linear(const at::Tensor& x, double xScale, int64_t xZeroPoint,
                  const c10::intrusive_ptr<PackedLinear>& weight, std::optional<double> scale,
                  int64_t zeroPoint, std::optional<double> min, std::optional<double> max,
                  const std::optional<at::Tensor>& residual, double residualScale, int64_t residualZeroPoint,
                  std::string_view activation, double alpha, const std::optional<at::Tensor>& gains,
                  bool takesFloat) {
  const char* op = "linear";
  checkTakesFloat(op, x, takesFloat);
  const LayerCall call(op, x, xScale, xZeroPoint, {op, scale, zeroPoint, min, max}, residual, residualScale,
                       residualZeroPoint, {op, activation, alpha}, gains, weight->outFeatures());
  TORCH_CHECK(x.dim() >= 1 && x.sizes().back() == weight->inFeatures(), "jitquant::linear: x must have ",
              weight->inFeatures(), " features in its last dimension, but its shape is ", x.sizes());
  // A residual that could not be fused may have decided the layout.
  return call
      .run<LinearPlan>(withFeatures(x.sizes(), weight->outFeatures()), *weight, x.sizes(), x.scalar_type())
      .contiguous();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedLinear();
  m.def("linear" JITQUANT_LAYER_SCHEMA(JITQUANT_PACKED_LINEAR, ""), &linear);
}

}  // namespace jitquant::ops
