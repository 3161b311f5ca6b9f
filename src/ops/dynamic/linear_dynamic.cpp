#include "ops/dynamic/linear_dynamic.h"

#include <torch/library.h>

#include <cstring>
#include <numeric>

#include "kernels/linear_rows.h"
#include "ops/runtime/active_isa.h"

namespace jitquant::ops {
namespace {

using Packed = c10::intrusive_ptr<PackedLinear>;

// The bytes of input that stay in a core's cache while panels of weights pass by.
constexpr int64_t kPieceBytes = 384 << 10;

// Writes the product of `count` contiguous rows to the first rows of the output.
void multiplyDenseRows(const QuantizedRows& input, int64_t count, const PackedLinear& weight,
                       const kernels::FloatOutput& output, Range columns) {
  const kernels::OutputBlock block{0, count, columns.begin, columns.end};
  if (input.stride % kernels::kDepthStep == 0) return multiplyRows(input, weight, output, block);
  const Scratch<uint8_t> padded(count * input.stride + kernels::kDepthStep);
  std::memcpy(padded.data(), input.levels, count * input.stride);
  multiplyRows({padded.data(), input.stride, input.params}, weight, output, block);
}

// Likewise for float rows.
void quantizeAndMultiply(RowPointer input, int64_t count, const kernels::RowTransform& transform,
                         const PackedLinear& weight, const kernels::FloatOutput& output, Range columns) {
  const ScratchRows quantized(count, weight.inFeatures());
  quantizeRows(input, count, weight.inFeatures(), transform, quantized.rows());
  multiplyRows(quantized.rows(), weight, output, {0, count, columns.begin, columns.end});
}

at::Tensor linearRows(const at::Tensor& q, const at::Tensor& rowParams, const Packed& weight,
                      std::string_view activation, const OptionalTensor& residual) {
  const char* op = "linear_rows";
  const QuantizedTensor input(op, q, rowParams);
  checkFeatures(op, "q", input.features, weight->inFeatures());
  const RowLinearPlan plan(*weight, q.sizes());
  const FloatEpilogueArguments ending(op, plan.output(), activation, residual);
  return ending.finish(execute(plan, {input.rows, ending.epilogue()}));
}

at::Tensor linearDynamic(const at::Tensor& x, const Packed& weight, bool rotate, const OptionalTensor& shift,
                         const OptionalTensor& gain, std::string_view activation,
                         const OptionalTensor& residual, int64_t bits) {
  const char* op = "linear_dynamic";
  const FloatRows input(op, "x", x);
  checkFeatures(op, "x", input.features, weight->inFeatures());
  const RowTransformArguments rounding(op, input.features, rotate, shift, gain, bits);
  const DynamicLinearPlan plan(*weight, x.sizes());
  const FloatEpilogueArguments ending(op, plan.output(), activation, residual);
  return ending.finish(execute(plan, {input, rounding.transform(), ending.epilogue()}));
}

at::Tensor feedForward(const at::Tensor& q, const at::Tensor& rowParams, const Packed& up,
                       std::string_view activation, bool rotate, const OptionalTensor& shift,
                       const OptionalTensor& gain, const Packed& down, const OptionalTensor& residual,
                       int64_t bits) {
  const char* op = "feed_forward";
  const QuantizedTensor input(op, q, rowParams);
  const int64_t width = up->outFeatures();
  checkFeatures(op, "q", input.features, up->inFeatures());
  checkFeatures(op, "the output of up", width, down->inFeatures());
  // With few rows the threads do better to divide the weights.
  constexpr int64_t kFewestRowsPerThread = 48;
  if (input.count < kFewestRowsPerThread * at::get_num_threads()) {
    return linearDynamic(linearRows(q, rowParams, up, activation, {}), down, rotate, shift, gain, "none",
                         residual, bits);
  }
  const RowTransformArguments rounding(op, width, rotate, shift, gain, bits);
  const kernels::Activation function = parseActivation(op, activation);
  const FeedForwardPlan plan(*up, *down, q.sizes());
  const FloatEpilogueArguments ending(op, plan.output(), "none", residual);
  return ending.finish(execute(plan, {input.rows, function, rounding.transform(), ending.epilogue()}));
}

}  // namespace

void multiplyRows(const QuantizedRows& input, const PackedLinear& weight, const kernels::FloatOutput& output,
                  const kernels::OutputBlock& block) {
  const PairingScratch space(weight.matrices(), block.rowEnd - block.rowBegin);
  JITQUANT_DISPATCH(activeIsa(), kernels::linearRows)(input, weight.matrix(), output, block, space.data());
}

void RowLinearPlan::run(const Operands& operands, void* output, Part part) const {
  forEachRowPiece(part.rows, kPieceBytes / weight_->inFeatures(), weight_->tileRows(), [&](Range piece) {
    multiplyDenseRows(operands.q.from(piece.begin), piece.size(), *weight_,
                      outputFrom(piece.begin, output, operands.epilogue), part.columns);
  });
}

void DynamicLinearPlan::run(const Operands& operands, void* output, Part part) const {
  forEachRowPiece(part.rows, kPieceBytes / weight_->inFeatures(), weight_->tileRows(), [&](Range piece) {
    quantizeAndMultiply(operands.x.from(piece.begin), piece.size(), operands.transform, *weight_,
                        outputFrom(piece.begin, output, operands.epilogue), part.columns);
  });
}

FeedForwardPlan::FeedForwardPlan(const PackedLinear& up, const PackedLinear& down, at::IntArrayRef inputSizes)
    : FloatLayerPlan(inputSizes, down.outFeatures(), down.inFeatures()), up_(&up), down_(&down) {
  work_ = Work::ofRows(rowCount(inputSizes), up.outFeatures() * (up.inFeatures() + down.outFeatures()));
}

void FeedForwardPlan::run(const Operands& operands, void* output, Part part) const {
  const int64_t width = up_->outFeatures(), tileRows = std::lcm(up_->tileRows(), down_->tileRows());
  forEachRowPiece(part.rows, kPieceBytes / (4 * width), tileRows, [&](Range piece) {
    const Scratch<float> hidden(piece.size() * width);
    multiplyDenseRows(operands.q.from(piece.begin), piece.size(), *up_,
                      {hidden.data(), width, operands.activation}, {0, width});
    quantizeAndMultiply({hidden.data(), width}, piece.size(), operands.transform, *down_,
                        outputFrom(piece.begin, output, operands.epilogue), {0, down_->outFeatures()});
  });
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedLinear();
  m.def("linear_rows(Tensor q, Tensor row_params, " JITQUANT_PACKED_LINEAR
        " weight, " JITQUANT_FLOAT_EPILOGUE_SCHEMA ") -> Tensor",
        linearRows);
  m.def("linear_dynamic(Tensor x, " JITQUANT_PACKED_LINEAR " weight, " JITQUANT_ROW_TRANSFORM_SCHEMA
        ", " JITQUANT_FLOAT_EPILOGUE_SCHEMA ", int bits=8) -> Tensor",
        linearDynamic);
  m.def("feed_forward(Tensor q, Tensor row_params, " JITQUANT_PACKED_LINEAR
        " up, str activation, bool rotate, Tensor? shift, Tensor? gain, " JITQUANT_PACKED_LINEAR
        " down, Tensor? residual=None, int bits=8) -> Tensor",
        feedForward);
}

}  // namespace jitquant::ops
