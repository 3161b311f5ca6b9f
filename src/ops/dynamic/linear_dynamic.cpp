// Linear layers with int8 weights, whose inputs are quantized row by row at run time.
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

// Calls body(rows, columns) in parallel, for pieces of the output whose input stays in cache.
template <class Body>
void forEachOutputPiece(int64_t count, const PackedLinear& weight, const Body& body) {
  const int64_t features = weight.inFeatures();
  parallelMultiply(count, weight.outFeatures(), features, features, [&](Range rows, Range columns) {
    forEachRowPiece(rows, kPieceBytes / features, weight.tile().rows,
                    [&](Range piece) { body(piece, columns); });
  });
}

// Writes the product of `rows` of the input to the first rows of the output.
void multiplyTensorRows(const QuantizedTensor& input, Range rows, const PackedLinear& weight,
                        const kernels::FloatOutput& output, Range columns) {
  const QuantizedRows source = input.rows.from(rows.begin);
  const kernels::OutputBlock block{0, rows.size(), columns.begin, columns.end};
  if (input.features % kernels::kDepthStep == 0) return multiplyRows(source, weight, output, block);
  const Scratch<uint8_t> padded(rows.size() * input.features + kernels::kDepthStep);
  std::memcpy(padded.data(), source.levels, rows.size() * input.features);
  multiplyRows({padded.data(), source.stride, source.params}, weight, output, block);
}

// Likewise for `count` float rows.
void quantizeAndMultiply(const float* input, int64_t stride, int64_t count, const RowQuantizer& quantizer,
                         const PackedLinear& weight, const kernels::FloatOutput& output, Range columns) {
  const ScratchRows quantized(count, weight.inFeatures());
  quantizer.quantize(input, stride, count, quantized.rows());
  multiplyRows(quantized.rows(), weight, output, {0, count, columns.begin, columns.end});
}

at::Tensor linearRows(const at::Tensor& q, const at::Tensor& rowParams, const Packed& weight,
                      std::string_view activation, const OptionalTensor& residual) {
  const char* op = "linear_rows";
  const QuantizedTensor input(op, q, rowParams);
  checkFeatures(op, "q", input.features, weight->inFeatures());
  const LayerOutput output(op, q.sizes(), weight->outFeatures(), activation, residual);
  forEachOutputPiece(input.count, *weight, [&](Range rows, Range columns) {
    multiplyTensorRows(input, rows, *weight, output.from(rows.begin), columns);
  });
  return output.finish();
}

// Threads that share rows each quantize them, which is quicker than waiting for one another.
at::Tensor linearDynamic(const at::Tensor& x, const Packed& weight, bool rotate, const OptionalTensor& shift,
                         const OptionalTensor& gain, std::string_view activation,
                         const OptionalTensor& residual) {
  const char* op = "linear_dynamic";
  const FloatRows input(op, "x", x);
  checkFeatures(op, "x", input.features, weight->inFeatures());
  const RowQuantizer quantizer(op, input.features, rotate, shift, gain);
  const LayerOutput output(op, x.sizes(), weight->outFeatures(), activation, residual);
  forEachOutputPiece(input.count, *weight, [&](Range rows, Range columns) {
    quantizeAndMultiply(input[rows.begin], input.stride, rows.size(), quantizer, *weight,
                        output.from(rows.begin), columns);
  });
  return output.finish();
}

at::Tensor feedForward(const at::Tensor& q, const at::Tensor& rowParams, const Packed& up,
                       std::string_view activation, bool rotate, const OptionalTensor& shift,
                       const OptionalTensor& gain, const Packed& down, const OptionalTensor& residual) {
  const char* op = "feed_forward";
  const QuantizedTensor input(op, q, rowParams);
  const int64_t width = up->outFeatures();
  checkFeatures(op, "q", input.features, up->inFeatures());
  checkFeatures(op, "the output of up", width, down->inFeatures());
  // With few rows the threads do better to divide the weights.
  constexpr int64_t kFewestRowsPerThread = 48;
  if (input.count < kFewestRowsPerThread * at::get_num_threads()) {
    return linearDynamic(linearRows(q, rowParams, up, activation, {}), down, rotate, shift, gain, "none",
                         residual);
  }
  const RowQuantizer quantizer(op, width, rotate, shift, gain);
  const kernels::Activation function = parseActivation(op, activation);
  const LayerOutput output(op, q.sizes(), down->outFeatures(), "none", residual);
  parallelRanges(input.count, width * (input.features + down->outFeatures()), 1, [&](Range rows) {
    forEachRowPiece(rows, kPieceBytes / (4 * width), std::lcm(up->tile().rows, down->tile().rows),
                    [&](Range piece) {
                      const Scratch<float> hidden(piece.size() * width);
                      multiplyTensorRows(input, piece, *up, {hidden.data(), width, function}, {0, width});
                      quantizeAndMultiply(hidden.data(), width, piece.size(), quantizer, *down,
                                          output.from(piece.begin), {0, down->outFeatures()});
                    });
  });
  return output.finish();
}

}  // namespace

void multiplyRows(const QuantizedRows& input, const PackedLinear& weight, const kernels::FloatOutput& output,
                  const kernels::OutputBlock& block) {
  JITQUANT_DISPATCH(activeIsa(), kernels::linearRows)(input, weight.matrix(), output, block);
}

void readWeightRow(const PackedLinear& weight, int64_t row, float* output) {
  const kernels::PackedMatrix matrix = weight.matrix();
  const int64_t features = weight.inFeatures();
  const Scratch<int8_t> line(matrix.depth), levels(features);
  kernels::unpackColumn({.channels = features}, matrix.weights, row, line.data(), levels.data());
  const int32_t zeroPoint = matrix.zeroPoints ? matrix.zeroPoints[row] : 0;
  for (int64_t i = 0; i < features; ++i) {
    output[i] = static_cast<float>(levels.data()[i] - zeroPoint) * matrix.scales[row];
  }
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedLinear();
  m.def("linear_rows(Tensor q, Tensor row_params, " JITQUANT_PACKED_LINEAR
        " weight, " JITQUANT_FLOAT_EPILOGUE_SCHEMA ") -> Tensor",
        linearRows);
  m.def("linear_dynamic(Tensor x, " JITQUANT_PACKED_LINEAR " weight, " JITQUANT_ROW_TRANSFORM_SCHEMA
        ", " JITQUANT_FLOAT_EPILOGUE_SCHEMA ") -> Tensor",
        linearDynamic);
  m.def("feed_forward(Tensor q, Tensor row_params, " JITQUANT_PACKED_LINEAR
        " up, str activation, bool rotate, Tensor? shift, Tensor? gain, " JITQUANT_PACKED_LINEAR
        " down, Tensor? residual=None) -> Tensor",
        feedForward);
}

}  // namespace jitquant::ops
