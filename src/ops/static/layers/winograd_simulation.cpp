// The rounding of the Winograd kernel in float ops, for debug models.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include "kernels/winograd.h"
#include "ops/weights/packed_conv.h"

namespace jitquant::ops {
namespace {

using kernels::kWinogradPositions;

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
  const ImageShape shape(kOp, "x", x.sizes(), 2);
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

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(
      "conv2d_winograd_simulate(Tensor x, float x_scale, int x_zero_point, Tensor weight, Tensor? bias=None, "
      "int[2] padding=0) -> Tensor",
      &simulate);
}

}  // namespace jitquant::ops
