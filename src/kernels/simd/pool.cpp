#include "kernels/pool.h"

#include "kernels/simd/epilogue.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kChannels = sizeof(U8);  // per step

// One window of one step of channels.
struct Box {
  const uint8_t* input;
  int64_t start;
  int64_t counts[3];
  int64_t steps[3];
  float divisor;
  int channels;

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
  for (int64_t pixel = args.pixelBegin; pixel < args.pixelEnd;) {
    const int64_t row = pixel / width.output;
    const int64_t plane = row / height.output;
    const PoolWindow d = depth.windows[plane % depth.output];
    const PoolWindow h = height.windows[row % height.output];
    const int64_t rowStart = (plane / depth.output * depth.input + d.first) * planeBytes + h.first * rowBytes;
    for (int64_t x = pixel % width.output; x < width.output && pixel < args.pixelEnd; ++x, ++pixel) {
      const PoolWindow w = width.windows[x];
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
  constexpr int32_t kPiece = 1 << 22;  // pixels whose sum is sure to fit 32 bits
  const Writer writer(epilogue);
  const F32 zeroPoint = splat(epilogue.zeroPoint);
  forEachBox(args, [&](const Box& box, int64_t index) {
    F32 values[4] = {};
    I32 sums[4] = {};
    int32_t summed = 0;
    const auto flush = [&]() __attribute__((always_inline)) {
      JITQUANT_UNROLL for (int v = 0; v < 4; ++v) {
        values[v] += toFloat(sums[v] - summed * inputZeroPoint);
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
    JITQUANT_UNROLL for (F32& value : values) value = fma(value, splat(inputScale / box.divisor), zeroPoint);
    writer.writeAny(index, values, box.channels);
  });
}

}  // namespace jitquant::kernels
