#include "ops/static/layers/conv_input.h"

#include <c10/util/safe_numerics.h>

#include <cstring>

#include "kernels/depthwise.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/scratch.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {

at::Tensor channelsLastBytes(const LayerCall& call, const ImageShape& shape) {
  const bool isFloat = call.x.scalar_type() == at::kFloat;
  return channelsLast(isFloat ? quantizeTensor(call.op, "x", call.x, call.xScale, call.xZeroPoint) : call.x,
                      shape.channelDim);
}

ConvInput::ConvInput(const LayerCall& call, const ImageShape& shape, const ConvAxes& axes, int64_t repeats,
                     bool readsPastSegments)
    : call_(call), axes_(axes), channels_(shape.channels), repeats_(repeats), source_(call.x) {
  const at::DimVector strides = channelsLastStrides(source_.sizes(), shape.channelDim);
  // Staging meets only the pixels that windows reach, and a NaN anywhere else would not show in
  // float either.
  if (source_.scalar_type() == at::kFloat && (repeats > 1 || !isLaidOutAs(source_, strides))) {
    planar_ = repeats == 1 && channels_ <= kernels::kMaxPlanes && source_.is_contiguous();
    if (!planar_) source_ = quantizeTensor(call.op, "x", source_, call.xScale, call.xZeroPoint);
  }
  if (!planar_) source_ = laidOutAs(source_, strides);
  inPlace_ = source_.scalar_type() == at::kByte && repeats == 1 && !readsPastSegments &&
             std::ranges::none_of(axes, &ConvAxis::needsPadding);

  int64_t stride = channels_ * repeats;
  bool overflows = false;
  for (int axis = 2; axis >= 0; --axis) {
    sizes_[axis] = inPlace_ ? axes[axis].input : axes[axis].paddedSize();
    strides_[axis] = stride;
    grid_.sizes[axis] = axes[axis].output;
    overflows |= c10::mul_overflows(stride, axes[axis].stride, &grid_.steps[axis]);
    overflows |= c10::mul_overflows(stride, sizes_[axis], &stride);
  }
  grid_.imageStep = stride;
  TORCH_CHECK(!overflows && !c10::mul_overflows(stride, 4 * shape.batch, &stride), "jitquant::", call.op,
              ": the padded input is too large to address");
}

void ConvInput::listSegments(int64_t tapsPerSegment, int64_t* offsets) const {
  const auto offset = [&](int axis, int64_t tap) { return tap * axes_[axis].dilation * strides_[axis]; };
  for (int64_t d = 0; d < axes_[0].kernel; ++d) {
    for (int64_t h = 0; h < axes_[1].kernel; ++h) {
      for (int64_t w = 0; w < axes_[2].kernel; w += tapsPerSegment) {
        *offsets++ = offset(0, d) + offset(1, h) + offset(2, w);
      }
    }
  }
}

bool ConvInput::listLiveSegments(const kernels::DepthLayout& layout, uint32_t* live) const {
  constexpr int64_t kLeastDepth = 256;  // of a tile that does not notice the bookkeeping
  const ConvAxis& height = axes_[1];
  if (call_.xZeroPoint != 0 || !height.needsPadding() || layout.segments() > 32 ||
      layout.depth() < kLeastDepth) {
    return false;
  }
  const int64_t segmentsPerRow = axes_[2].kernel / layout.tapsPerSegment;
  std::fill_n(live, height.output, 0);
  for (int64_t segment = 0; segment < layout.segments(); ++segment) {
    const int64_t shift = segment / segmentsPerRow % height.kernel * height.dilation - height.padding;
    for (int64_t y = 0; y < height.output; ++y) {
      const int64_t row = y * height.stride + shift;
      if (row >= 0 && row < height.input) live[y] |= 1U << segment;
    }
  }
  std::replace(live, live + height.output, 0U, 1U);
  return true;
}

int64_t ConvInput::bytesPerOutputPixel() const {
  return kernels::divideUp(grid_.imageStep, grid_.sizes[0] * grid_.sizes[1] * grid_.sizes[2]);
}

void ConvInput::forEachPiece(Range pixels, int64_t step,
                             c10::function_ref<void(Range, const uint8_t*)> use) const {
  if (inPlace_) return use(pixels, source_.const_data_ptr<uint8_t>() + grid_.offset(pixels.begin));

  // A piece fits the second-level cache, unless it must be larger to be worth a pass over the
  // weights, or to outweigh what it shares with the next.
  constexpr int64_t kPieceBytes = 192 << 10;
  const int64_t pixelBytes = strides_[2];
  int64_t windowBytes = pixelBytes;
  for (int axis = 0; axis < 3; ++axis)
    windowBytes += (axes_[axis].kernel - 1) * axes_[axis].dilation * strides_[axis];
  const int64_t piecePixels = std::max(kernels::kMaxBlockRows / step * step,
                                       std::max(kPieceBytes, 2 * windowBytes) / bytesPerOutputPixel());
  const int64_t pieces = kernels::divideUp(pixels.size(), piecePixels);
  for (int64_t i = 0; i < pieces; ++i) {
    const Range part = partOf(pixels.size(), step, pieces, i);
    const Range piece{pixels.begin + part.begin, pixels.begin + part.end};
    const Range bytes{grid_.offset(piece.begin), grid_.offset(piece.end - 1) + windowBytes};
    const Scratch<uint8_t> staged(bytes.size() + kernels::kDepthStep);
    stage({bytes.begin / pixelBytes, bytes.end / pixelBytes}, staged.data());
    use(piece, staged.data());
  }
}

void ConvInput::stage(Range paddedPixels, uint8_t* target) const {
  const auto advance = [&](int64_t pixels) { return std::exchange(target, target + pixels * strides_[2]); };
  const auto pad = [&](int64_t pixels) {
    if (pixels > 0) std::memset(advance(pixels), call_.xZeroPoint, pixels * strides_[2]);
  };
  const ConvAxis& width = axes_[2];
  for (int64_t line = paddedPixels.begin / sizes_[2]; line * sizes_[2] < paddedPixels.end; ++line) {
    const int64_t plane = line / sizes_[1];
    const int64_t depth = plane % sizes_[0] - axes_[0].padding;
    const int64_t row = line % sizes_[1] - axes_[1].padding;
    // In the input's coordinates.
    const Range wanted{std::max<int64_t>(paddedPixels.begin - line * sizes_[2], 0) - width.padding,
                       std::min(paddedPixels.end - line * sizes_[2], sizes_[2]) - width.padding};
    const Range inside{std::max<int64_t>(wanted.begin, 0), std::min(wanted.end, width.input)};
    if (depth < 0 || depth >= axes_[0].input || row < 0 || row >= axes_[1].input || inside.size() <= 0) {
      pad(wanted.size());
      continue;
    }
    pad(inside.begin - wanted.begin);
    convert(plane / sizes_[0], depth, row, inside, advance(inside.size()));
    pad(wanted.end - inside.end);
  }
}

void ConvInput::convert(int64_t image, int64_t depth, int64_t row, Range columns, uint8_t* target) const {
  const kernels::Isa isa = activeIsa();
  const int64_t imagePixels = axes_[0].input * axes_[1].input * axes_[2].input;
  const int64_t pixel = (depth * axes_[1].input + row) * axes_[2].input + columns.begin;
  const int64_t start = image * imagePixels * channels_ + pixel * (planar_ ? 1 : channels_);
  const int64_t count = columns.size() * channels_;
  if (source_.scalar_type() == at::kByte) {
    const uint8_t* bytes = static_cast<const uint8_t*>(source_.const_data_ptr()) + start;
    if (repeats_ == 1) {
      std::memcpy(target, bytes, count);
    } else {
      JITQUANT_DISPATCH(isa, kernels::repeatBytes)(bytes, static_cast<int>(repeats_), target, count);
    }
    return;
  }
  const float* floats = static_cast<const float*>(source_.const_data_ptr()) + start;
  checkFinite(
      call_.op, "x",
      planar_
          ? JITQUANT_DISPATCH(isa, kernels::quantizePlanes)(floats, static_cast<int>(channels_), imagePixels,
                                                            call_.quantization(), target, columns.size())
          : JITQUANT_DISPATCH(isa, kernels::quantize)(floats, call_.quantization(), target, count));
}

}  // namespace jitquant::ops
