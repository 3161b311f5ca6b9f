#include "ops/static/layers/conv_input.h"

#include <c10/util/safe_numerics.h>

#include <cstring>

#include "kernels/depthwise.h"
#include "kernels/quantize.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/scratch.h"

namespace jitquant::ops {

// Staging meets only the pixels that windows reach, and a NaN anywhere else would not show in float either.
ConvInput::Source ConvInput::sourceFor(const TensorSpec& x, const ImageShape& shape, int64_t repeats) {
  if (x.dtype == at::kByte || repeats > 1) return Source::bytes;
  if (isLaidOutAs(x.sizes, x.strides, channelsLastStrides(x.sizes, shape.channelDim))) return Source::floats;
  const bool isPlanar = shape.channels <= kernels::kMaxPlanes &&
                        isLaidOutAs(x.sizes, x.strides, c10::contiguous_strides(x.sizes));
  return isPlanar ? Source::planes : Source::bytes;
}

ConvInput::ConvInput(const char* op, const ConvShape& shape, Source source, int64_t repeats,
                     bool readsPastSegments)
    : axes_(shape.axes),
      channels_(shape.input.channels),
      repeats_(repeats),
      source_(source),
      inPlace_(source == Source::bytes && repeats == 1 && !readsPastSegments &&
               std::ranges::none_of(axes_, &ConvAxis::needsPadding)) {
  int64_t stride = channels_ * repeats;
  bool overflows = false;
  for (int axis = 2; axis >= 0; --axis) {
    sizes_[axis] = inPlace_ ? axes_[axis].input : axes_[axis].paddedSize();
    strides_[axis] = stride;
    grid_.sizes[axis] = axes_[axis].output;
    overflows |= c10::mul_overflows(stride, axes_[axis].stride, &grid_.steps[axis]);
    overflows |= c10::mul_overflows(stride, sizes_[axis], &stride);
  }
  grid_.imageStep = stride;
  TORCH_CHECK(!overflows && !c10::mul_overflows(stride, 4 * shape.input.batch, &stride), "jitquant::", op,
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
  if (!height.needsPadding() || layout.segments() > 32 || layout.depth() < kLeastDepth) {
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

bool ConvInput::forEachPiece(const kernels::RealValues& x, Range pixels, int64_t step,
                             c10::function_ref<void(Range, const uint8_t*)> use) const {
  if (inPlace_) {
    use(pixels, x.bytes + grid_.offset(pixels.begin));
    return true;
  }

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
    if (!stage(x, {bytes.begin / pixelBytes, bytes.end / pixelBytes}, staged.data())) return false;
    use(piece, staged.data());
  }
  return true;
}

bool ConvInput::stage(const kernels::RealValues& x, Range paddedPixels, uint8_t* target) const {
  const auto advance = [&](int64_t pixels) { return std::exchange(target, target + pixels * strides_[2]); };
  const auto pad = [&](int64_t pixels) {
    if (pixels > 0) std::memset(advance(pixels), x.zeroPoint, pixels * strides_[2]);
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
    if (!convert(x, plane / sizes_[0], depth, row, inside, advance(inside.size()))) return false;
    pad(wanted.end - inside.end);
  }
  return true;
}

bool ConvInput::convert(const kernels::RealValues& x, int64_t image, int64_t depth, int64_t row,
                        Range columns, uint8_t* target) const {
  const kernels::Isa isa = activeIsa();
  const int64_t imagePixels = axes_[0].input * axes_[1].input * axes_[2].input;
  const int64_t pixel = (depth * axes_[1].input + row) * axes_[2].input + columns.begin;
  const int64_t start = image * imagePixels * channels_ + pixel * (source_ == Source::planes ? 1 : channels_);
  const int64_t count = columns.size() * channels_;
  const kernels::Quantization quantization{&x.scale, &x.zeroPoint};
  if (source_ == Source::planes) {
    return JITQUANT_DISPATCH(isa, kernels::quantizePlanes)(x.floats + start, static_cast<int>(channels_),
                                                           imagePixels, quantization, target, columns.size());
  }
  if (source_ == Source::floats)
    return JITQUANT_DISPATCH(isa, kernels::quantize)(x.floats + start, quantization, target, count);
  if (repeats_ == 1) {
    std::memcpy(target, x.bytes + start, count);
  } else {
    JITQUANT_DISPATCH(isa, kernels::repeatBytes)(x.bytes + start, static_cast<int>(repeats_), target, count);
  }
  return true;
}

}  // namespace jitquant::ops
