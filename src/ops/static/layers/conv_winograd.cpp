#include "ops/static/layers/conv_winograd.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include "kernels/winograd.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/scratch.h"
#include "ops/static/layers/conv_input.h"

namespace jitquant::ops {
namespace {

using kernels::kWinogradPositions;

// A small block keeps its products near the core. Weights that do not stay in the second-level cache
// need a larger one, to be worth fetching.
int64_t tilesPerBlock(int64_t channels, int64_t columns, int64_t tileRows) {
  constexpr int64_t kCachedBytes = 512 << 10, kNearProductBytes = 96 << 10;
  constexpr int64_t kSmallBlock =
      kNearProductBytes / (kWinogradPositions * kernels::kPanelColumns * sizeof(float));
  return kWinogradPositions * channels * columns <= kCachedBytes
             ? kernels::roundUp(kSmallBlock, tileRows)
             : kernels::kMaxWinogradBlock / tileRows * tileRows;
}

void runTiles(kernels::WinogradArgs args, const PackedConv& weight, Range tiles) {
  std::array<kernels::PackedMatrix, kWinogradPositions> matrices;
  for (int position = 0; position < kWinogradPositions; ++position)
    matrices[position] = weight.matrix(position);
  const int64_t tileRows = matrices[0].tile->rows;
  const int64_t most = tilesPerBlock(args.channels, args.columnEnd - args.columnBegin, tileRows);
  const Scratch<uint8_t> scratch(kernels::WinogradScratch(args.channels, std::min(most, tiles.size())).bytes);
  args.scratch = scratch.data();
  const int64_t blocks = kernels::divideUp(tiles.size(), most);
  for (int64_t i = 0; i < blocks; ++i) {
    const Range block = partOf(tiles.size(), tileRows, blocks, i);
    args.firstTile = tiles.begin + block.begin;
    args.tiles = static_cast<int>(block.size());
    JITQUANT_DISPATCH(activeIsa(), kernels::convolveWinograd)(args, matrices.data());
  }
}

// Rounds `levels` as the kernel does, with one factor for all that lies along `dims`.
at::Tensor shrunk(const at::Tensor& levels, at::IntArrayRef dims, int limit) {
  const at::Tensor peaks = levels.abs().amax(dims, true).clamp_min(limit);
  const at::Tensor factors = at::Tensor(peaks.new_full({}, limit * kernels::kWinogradUnit))
                                 .div(peaks, "floor")
                                 .div(kernels::kWinogradUnit);
  return levels.mul(factors).add(0.5).floor().div(factors);
}

at::Tensor applyB(const at::Tensor& x, int64_t dim) {
  const auto d = x.unbind(dim);
  return at::stack({d[0].sub(d[2]), d[1].add(d[2]), d[2].sub(d[1]), d[1].sub(d[3])}, dim);
}

at::Tensor applyA(const at::Tensor& x, int64_t dim) {
  const auto m = x.unbind(dim);
  return at::stack({m[0].add(m[1]).add(m[2]), m[1].sub(m[2]).sub(m[3])}, dim);
}

at::Tensor simulate(const at::Tensor& x, double xScale, int64_t xZeroPoint, const at::Tensor& weight,
                    const std::optional<at::Tensor>& bias, at::IntArrayRef padding) {
  constexpr const char* kOp = "conv2d_winograd_simulate";
  checkTensor(kOp, "x", x, {at::kFloat});
  checkTensor(kOp, "weight", weight, {at::kFloat});
  const ConvGeometry geometry = winogradGeometry(kOp, weight, padding);
  const ImageShape shape(kOp, "x", x, 2);
  TORCH_CHECK(shape.channels == geometry.inChannels(), "jitquant::", kOp, ": x must have ",
              geometry.inChannels(), " channels, but its shape is ", x.sizes());
  if (shape.channelDim == 0) return simulate(x.unsqueeze(0), xScale, xZeroPoint, weight, bias, padding)[0];
  const auto [depth, height, width] =
      geometry.directAxes(shape.extents, geometry.outputExtents(shape.extents));
  const int64_t down = kernels::divideUp(height.output, 2), across = kernels::divideUp(width.output, 2);
  const int64_t columns = geometry.outChannels();

  const at::Tensor levels = at::constant_pad_nd(
      x.div(checkedScale(kOp, "x_scale", xScale)).round(),
      {width.padding, width.padding + width.output % 2, height.padding, height.padding + height.output % 2});
  // [4, 4, batch, down, across, channels]
  const at::Tensor tiles = levels.unfold(2, 4, 2).unfold(3, 4, 2).permute({4, 5, 0, 2, 3, 1});
  at::Tensor inputs = applyB(applyB(tiles, 0), 1).flatten(2, 4).flatten(0, 1);
  const at::Tensor sums =
      shrunk(inputs[kernels::kWinogradSumPosition], {1},
             kernels::winogradSumLimit(checkedZeroPoint(kOp, "x_zero_point", xZeroPoint)));
  inputs[kernels::kWinogradSumPosition].zero_();
  inputs = shrunk(inputs, {0, 2}, kernels::kWinogradDifferenceLimit);
  inputs[kernels::kWinogradSumPosition].copy_(sums);

  const at::Tensor products = inputs.bmm(weight.unflatten(0, {kWinogradPositions, columns}).transpose(1, 2));
  const at::Tensor pixels = applyA(applyA(products.view({4, 4, shape.batch, down, across, columns}), 0), 1);
  const at::Tensor result = pixels.permute({2, 5, 3, 0, 4, 1})
                                .reshape({shape.batch, columns, 2 * down, 2 * across})
                                .narrow(2, 0, height.output)
                                .narrow(3, 0, width.output)
                                .mul(xScale);
  return (bias ? result.add(bias->reshape({columns, 1, 1})) : result).contiguous(x.suggest_memory_format());
}

c10::intrusive_ptr<PackedConv> prepackWinograd(const at::Tensor& weight, const at::Tensor& scales,
                                               const at::Tensor& zeroPoints,
                                               const std::optional<at::Tensor>& bias,
                                               at::IntArrayRef padding) {
  return c10::make_intrusive<PackedConv>(PlainWeight{weight, scales, zeroPoints, bias},
                                         PackedConv::Winograd{padding});
}

UnpackedWeight unpackWinograd(const c10::intrusive_ptr<PackedConv>& weight) {
  TORCH_CHECK_TYPE(weight->isWinograd(), "jitquant::conv2d_winograd_unpack: weight was packed by ",
                   weight->geometry().prepackName());
  return weight->unpack().asTuple();
}

}  // namespace

at::Tensor convolveWinograd(const LayerCall& call, const PackedConv& weight, const ImageShape& shape,
                            const ConvAxes& axes) {
  // An output sums 9 positions, whose levels are worth a little over 8 of the input's at most.
  constexpr double kGrowth = 9 * 9;
  const int64_t columns = weight.columns();
  const at::DimVector sizes = shape.with(columns, {1, axes[1].output, axes[2].output});
  const auto compute = [&](const kernels::Epilogue& epilogue, float inputScale) {
    const at::Tensor input = channelsLastBytes(call, shape);
    const auto axis = [&](int i) {
      return kernels::WinogradArgs::Axis{axes[i].input, axes[i].output, axes[i].padding};
    };
    const int64_t tiles =
        shape.batch * kernels::divideUp(axes[1].output, 2) * kernels::divideUp(axes[2].output, 2);
    const int64_t depth = kWinogradPositions * shape.channels;
    parallelMultiply(tiles, columns, depth, depth, [&](Range part, Range partColumns) {
      runTiles({.input = input.const_data_ptr<uint8_t>(),
                .height = axis(1),
                .width = axis(2),
                .channels = shape.channels,
                .inputScale = inputScale,
                .inputZeroPoint = call.xZeroPoint,
                .columnBegin = partColumns.begin,
                .columnEnd = partColumns.end,
                .epilogue = epilogue},
               weight, part);
    });
  };
  return call.run(sizes, channelsLastStrides(sizes, shape.channelDim),
                  kGrowth * weight.largestOutput(call.xScale), compute);
}

void defineWinogradOps(torch::Library& m) {
  m.def("conv2d_winograd_prepack(" JITQUANT_WEIGHT_SCHEMA "=None, int[2] padding=0) -> " JITQUANT_PACKED_CONV,
        &prepackWinograd);
  m.def("conv2d_winograd_unpack(" JITQUANT_PACKED_CONV " packed) -> (" JITQUANT_WEIGHT_SCHEMA ")",
        &unpackWinograd);
  m.def(
      "conv2d_winograd_simulate(Tensor x, float x_scale, int x_zero_point, Tensor weight, Tensor? bias=None, "
      "int[2] padding=0) -> Tensor",
      &simulate);
}

}  // namespace jitquant::ops
