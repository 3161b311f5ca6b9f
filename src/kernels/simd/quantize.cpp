#include "kernels/quantize.h"

#include "kernels/simd/prefetch.h"
#include "kernels/vec/vec.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

// Keeps the largest magnitude as an integer, where infinities and NaNs are the largest of all.
class FiniteCheck {
 public:
  JITQUANT_INLINE F32 operator()(F32 x) {
    largest_ = atLeast(largest_, I32(x) & 0x7fffffff);
    return x;
  }

  JITQUANT_INLINE bool passed() const {
    int32_t largest = 0;
    for (int lane = 0; lane < kLanes; ++lane) largest = atLeast(largest, largest_[lane]);
    return largest < 0x7f800000;
  }

 private:
  I32 largest_{};
};

// int8 is handled as uint8 with 128 added, which flips the top bit.
JITQUANT_INLINE int32_t signFlip(const Quantization& quantization) { return quantization.isSigned ? 128 : 0; }

struct Quantizer {
  JITQUANT_INLINE Quantizer(F32 scale, I32 zeroPoint)
      : inverseScale(1 / scale),
        zeroPoint(zeroPoint),
        low(toFloat(-zeroPoint)),
        high(toFloat(255 - zeroPoint)) {}

  // In this order of operands, a NaN becomes a bound.
  JITQUANT_INLINE I32 operator()(F32 x) const {
    const F32 scaled = x * inverseScale;
    return roundToInt(atMost(scaled > low ? scaled : low, high)) + zeroPoint;
  }

  // The same for four vectors, which share the work of narrowing.
  JITQUANT_INLINE U8 operator()(const F32 (&x)[4]) const {
    // Adding this rounds to a whole number. The zero point must come after that, or ties would go another
    // way.
    constexpr float kRounder = 0x1.8p23F;
    const auto level = [&](F32 v) { return (atMost(v * inverseScale, high) + kRounder) - (kRounder + low); };
    return roundToBytes(level(x[0]), level(x[1]), level(x[2]), level(x[3]));
  }

  F32 inverseScale;
  I32 zeroPoint;
  F32 low;
  F32 high;
};

// Calls step(first element, lanes), with a constant for whole vectors.
template <class Step>
JITQUANT_INLINE void forEachVector(int64_t count, Step step) {
  int64_t i = 0;
  // A loop over single vectors is so short that its speed depends on where the linker puts it.
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) step(i, kLanes);
  if (i < count) step(i, static_cast<int>(count - i));
}

JITQUANT_INLINE I32 loadInts(const int32_t* source, int count) {
  return I32(loadPartial(reinterpret_cast<const uint8_t*>(source), count * 4));
}

template <int kPlanes>
bool quantizePlanesOf(const float* input, int64_t planeStride, const Quantizer quantizer, uint8_t* output,
                      int64_t count) {
  Bytes16 order{};  // drops the bytes of four pixels that belong to no plane
  JITQUANT_UNROLL for (int i = 0; i < 4 * kPlanes; ++i) order[i] = i / kPlanes * 4 + i % kPlanes;
  FiniteCheck check;
  forEachVector(count, [&](int64_t i, int lanes) __attribute__((always_inline)) {
    I32 pixels{};
    JITQUANT_UNROLL for (int plane = 0; plane < kPlanes; ++plane) {
      prefetchBytes(input + plane * planeStride + i, 2048, 1);
      pixels |= quantizer(check(loadFloats(input + plane * planeStride + i, lanes))) << (8 * plane);
    }
    // Each store of four pixels runs over into the next ones, so the last go through a buffer.
    uint8_t buffer[sizeof(U8) + sizeof(Bytes16)];
    const bool hasRoom = (count - i - kLanes) * kPlanes >= int64_t{sizeof(Bytes16)};
    uint8_t* target = hasRoom ? output + i * kPlanes : buffer;
    JITQUANT_UNROLL for (int quad = 0; quad < kLanes / 4; ++quad) {
      const Bytes16 bytes = load<Bytes16>(reinterpret_cast<const uint8_t*>(&pixels) + quad * sizeof(Bytes16));
      store(target + quad * 4 * kPlanes, pickBytes(bytes, order));
    }
    if (!hasRoom) storePartial(output + i * kPlanes, load<U8>(buffer), lanes * kPlanes);
  });
  return check.passed();
}

}  // namespace

template <>
bool quantize<kIsa>(const float* input, const Quantization& quantization, uint8_t* output, int64_t count) {
  const int32_t flip = signFlip(quantization);
  const Quantizer shared(splat(quantization.scales[0]), splat(quantization.zeroPoints[0] + flip));
  FiniteCheck check;
  if (quantization.perElement) {
    forEachVector(count, [&](int64_t i, int lanes) {
      const Quantizer own(loadFloats(quantization.scales + i, lanes),
                          loadInts(quantization.zeroPoints + i, lanes) + flip);
      storeBytes(output + i, own(check(loadFloats(input + i, lanes))) ^ flip, lanes);
    });
  } else {
    for (; count >= 4 * kLanes; count -= 4 * kLanes, input += 4 * kLanes, output += 4 * kLanes) {
      F32 values[4];
      JITQUANT_UNROLL for (int v = 0; v < 4; ++v) values[v] = check(load<F32>(input + v * kLanes));
      store(output, shared(values) ^ static_cast<uint8_t>(flip));
    }
    forEachVector(count, [&](int64_t i, int lanes) __attribute__((always_inline)) {
      storeBytes(output + i, shared(check(loadFloats(input + i, lanes))) ^ flip, lanes);
    });
  }
  return check.passed();
}

template <>
bool quantizePlanes<kIsa>(const float* input, int planes, int64_t planeStride,
                          const Quantization& quantization, uint8_t* output, int64_t count) {
  constexpr decltype(&quantizePlanesOf<1>) kByPlanes[kMaxPlanes] = {quantizePlanesOf<1>, quantizePlanesOf<2>,
                                                                    quantizePlanesOf<3>, quantizePlanesOf<4>};
  const Quantizer quantizer(splat(quantization.scales[0]), splat(quantization.zeroPoints[0]));
  return kByPlanes[planes - 1](input, planeStride, quantizer, output, count);
}

template <>
void dequantize<kIsa>(const uint8_t* input, const Quantization& quantization, float* output, int64_t count) {
  const Quantization own = quantization;
  const int32_t flip = signFlip(own);
  const F32 sharedScale = splat(own.scales[0]);
  const I32 sharedZeroPoint = splat(own.zeroPoints[0]);
  forEachVector(count, [&](int64_t i, int lanes) __attribute__((always_inline)) {
    const F32 scale = own.perElement ? loadFloats(own.scales + i, lanes) : sharedScale;
    const I32 zeroPoint = own.perElement ? loadInts(own.zeroPoints + i, lanes) : sharedZeroPoint;
    storeFloats(output + i, toFloat((loadBytes(input + i, lanes) ^ flip) - flip - zeroPoint) * scale, lanes);
  });
}

template <>
bool allFinite<kIsa>(const float* input, int64_t count) {
  FiniteCheck check;
  forEachVector(count, [&](int64_t i, int lanes) { check(loadFloats(input + i, lanes)); });
  return check.passed();
}

}  // namespace jitquant::kernels
