#include "kernels/pool.h"

#include "kernels/simd/epilogue.h"
#include "kernels/simd/prefetch.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kChannels = sizeof(U8);  // per step
constexpr int32_t kPiece = 1 << 22;    // pixels whose sum is sure to fit 32 bits

// One window of one step of channels.
struct Box {
  const uint8_t* input;
  int64_t start;
  int64_t counts[3];
  int64_t steps[3];
  float divisor;
  int channels;

  int64_t pixels() const { return counts[0] * counts[1] * counts[2]; }

  template <class Visit>
  JITQUANT_INLINE void forEachPixel(Visit visit) const {
    for (int64_t d = 0; d < counts[0]; ++d) {
      for (int64_t h = 0; h < counts[1]; ++h) {
        for (int64_t w = 0; w < counts[2]; ++w)
          visit(input + start + d * steps[0] + h * steps[1] + w * steps[2]);
      }
    }
  }
};

// Calls reduce(box, index of its output).
template <class Reduce>
JITQUANT_INLINE void forEachBox(const PoolArgs args, Reduce reduce) {
  const auto [depth, height, width] = args.axes;
  const int64_t rowBytes = width.input * args.channels;
  const int64_t planeBytes = height.input * rowBytes;
  // Each output fetches its share of the next row's input. Large windows are long enough runs by themselves.
  const int64_t share = planeBytes / (height.output * width.output);
  const int64_t fetchBytes = share <= 16 * args.channels ? share : 0;
  for (int64_t pixel = args.pixelBegin; pixel < args.pixelEnd;) {
    const int64_t row = pixel / width.output;
    const int64_t plane = row / height.output;
    const PoolWindow d = depth.windows[plane % depth.output];
    const PoolWindow h = height.windows[row % height.output];
    const int64_t rowStart = (plane / depth.output * depth.input + d.first) * planeBytes + h.first * rowBytes;
    for (int64_t x = pixel % width.output; x < width.output && pixel < args.pixelEnd; ++x, ++pixel) {
      const PoolWindow w = width.windows[x];
      prefetchBytes(args.input, rowStart + h.count * rowBytes + x * fetchBytes, fetchBytes);
      for (int64_t channel = 0; channel < args.channels; channel += kChannels) {
        reduce(
            Box{args.input,
                rowStart + w.first * args.channels + channel,
                {d.count, h.count, w.count},
                {depth.dilation * planeBytes, height.dilation * rowBytes, width.dilation * args.channels},
                static_cast<float>(d.divisor) * static_cast<float>(h.divisor) * static_cast<float>(w.divisor),
                stepCount(args.channels - channel, kChannels)},
            pixel * args.channels + channel);
      }
    }
  }
}

// Adds each channel's sum over the box, less the zero points, to `totals`.
JITQUANT_INLINE void sumPixels(const Box& box, int32_t zeroPoint, F32 (&totals)[4]) {
  I32 sums[4] = {};
  int32_t summed = 0;
  const auto flush = [&]() __attribute__((always_inline)) {
    JITQUANT_UNROLL for (int v = 0; v < 4; ++v) {
      totals[v] += toFloat(sums[v] - summed * zeroPoint);
      sums[v] = I32{};
    }
    summed = 0;
  };
  box.forEachPixel([&](const uint8_t* pixel) __attribute__((always_inline)) {
    JITQUANT_UNROLL for (int v = 0; v < 4; ++v) {
      if (v * kLanes < box.channels)
        sums[v] += loadBytes(pixel + v * kLanes, stepCount(box.channels - v * kLanes, kLanes));
    }
    if (++summed == kPiece) [[unlikely]]
      flush();
  });
  flush();
}

// The same for long rows of adjacent pixels that fit one vector of sums. Several are read as one wide pixel.
[[gnu::noinline]] F32 sumFewChannels(const Box box, int32_t zeroPoint) {
  const int group = kChannels / box.channels, bytes = group * box.channels;
  Box wide = box, rest = box;
  wide.counts[2] = box.counts[2] / group;
  wide.steps[2] = bytes;
  rest.start += wide.counts[2] * bytes;
  rest.counts[2] = box.counts[2] % group;
  I32 sums[4] = {};
  wide.forEachPixel([&](const uint8_t* pixels) __attribute__((always_inline)) {
    JITQUANT_UNROLL for (int v = 0; v < 4; ++v) sums[v] +=
        loadBytes(pixels + v * kLanes, v < 3 ? kLanes : bytes - 3 * kLanes);
  });
  I32 folded{};
  rest.forEachPixel([&](const uint8_t* pixel) { folded += loadBytes(pixel, box.channels); });
  for (int i = 0; i < bytes; ++i) folded[i % box.channels] += sums[i / kLanes][i % kLanes];
  return toFloat(folded - static_cast<int32_t>(box.pixels()) * zeroPoint);
}

}  // namespace

template <>
void maxPool<kIsa>(const PoolArgs& args, uint8_t* output) {
  forEachBox(args, [output](const Box& box, int64_t index) {
    U8 largest{};
    box.forEachPixel(
        [&](const uint8_t* pixel) { largest = atLeast(largest, loadPartial(pixel, box.channels)); });
    storePartial(output + index, largest, box.channels);
  });
}

template <>
void averagePool<kIsa>(const PoolArgs& args, float inputScale, int32_t inputZeroPoint,
                       const Epilogue& epilogue) {
  const Writer writer(epilogue);
  const F32 zeroPoint = splat(epilogue.zeroPoint);
  forEachBox(args, [&](const Box& box, int64_t index) {
    F32 values[4] = {};
    if (box.channels == box.steps[2] && box.channels <= kChannels / 4 && box.counts[2] >= kChannels &&
        box.pixels() < kPiece) {
      values[0] = sumFewChannels(box, inputZeroPoint);
    } else {
      sumPixels(box, inputZeroPoint, values);
    }
    JITQUANT_UNROLL for (F32& value : values) value = fma(value, splat(inputScale / box.divisor), zeroPoint);
    writer.writeAny(index, values, box.channels);
  });
}

}  // namespace jitquant::kernels
