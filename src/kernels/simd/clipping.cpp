#include "kernels/simd/clipping.h"

#include "kernels/simd/float_math.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

void JITQUANT_SET::noteClipping(const ClippingSums& clipping, ByteSpan span, bool isInBlocks, U8 suspects,
                                F32 a, F32 b, F32 c, F32 d) {
  const F32 low = splat(clipping.watchesLow ? clipping.low : 0.F);
  const F32 high = splat(clipping.watchesHigh ? clipping.high : 255.F);
  const auto steps = [&](F32 v) {
    const F32 excess = atLeast(atMost(v, high) - 255.F, -atLeast(v, low));
    return atMost(excess * 0.5F, splat(255.F));
  };
  const U8 rounded = isInBlocks ? roundToBytesInBlocks(steps(a), steps(b), steps(c), steps(d))
                                : roundToBytes(steps(a), steps(b), steps(c), steps(d));
  const U8 excesses = suspects != 0 ? rounded : U8{};
  if (!anyAbove(excesses, U8{})) return;
  for (int done = 0; done < span.count;) {
    const int64_t index = clipping.start + span.index + done;
    const int end = done + stepCount(clipping.stride - index % clipping.stride, span.count - done);
    int64_t* const total = clipping.sums + index / clipping.stride % clipping.samples;
    int64_t sum = 0;
    for (; done < end; ++done) {
      const int64_t excess = excesses[span.first + done];
      sum += excess == 255 ? kSevereClipping : 4 * excess * excess;
    }
    // A severe sum grows no further, so it cannot overflow.
    if (sum > 0 && __atomic_load_n(total, __ATOMIC_RELAXED) < kSevereClipping)
      __atomic_fetch_add(total, sum, __ATOMIC_RELAXED);
  }
}

template <>
void sumClipping<kIsa>(const float* input, int64_t count, float inverseScale, float zeroPoint,
                       const ClippingSums& clipping, int64_t start) {
  for (int64_t i = 0; i < count; i += sizeof(U8)) {
    const int size = stepCount(count - i, sizeof(U8));
    F32 v[4];
    I32 isOutside{};
    JITQUANT_UNROLL for (int k = 0; k < 4; ++k) {
      const int lanes = stepCount(size - k * kLanes, kLanes);
      v[k] = fma(lanes > 0 ? loadSome(input + i + k * kLanes, lanes) : F32{}, splat(inverseScale),
                 splat(zeroPoint));
      isOutside |= magnitude(v[k] - 127.5F) > 128.F;
    }
    if (anyAbove(U8(isOutside), U8{}))
      noteClipping(clipping, {start + i, size}, false, ~U8{}, v[0], v[1], v[2], v[3]);
  }
}

template <>
Extremes findExtremes<kIsa>(const float* input, int64_t count) {
  constexpr int64_t kPiece = 1 << 20;  // so that a lane's count fits
  F32 lows[2] = {splat(input[0]), splat(input[0])}, highs[2] = {lows[0], lows[0]};
  I32 largest{};  // the bits of a magnitude, in which NaN and infinity lie above all else
  int64_t nonzeros = 0;
  for (int64_t first = 0; first < count; first += kPiece) {
    const int size = stepCount(count - first, kPiece);
    I32 counts{};
    const auto add = [&](int chain, F32 ordered, F32 counted) __attribute__((always_inline)) {
      lows[chain] = atMost(lows[chain], ordered);
      highs[chain] = atLeast(highs[chain], ordered);
      const I32 bits = I32(magnitude(counted));
      largest = atLeast(largest, bits);
      counts += atMost(bits, splat(1));
    };
    int64_t i = first;
    for (; i + 2 * kLanes <= first + size; i += 2 * kLanes) {
      const F32 a = load<F32>(input + i), b = load<F32>(input + i + kLanes);
      add(0, a, a);
      add(1, b, b);
    }
    for (; i < first + size; i += kLanes) {
      const int lanes = stepCount(first + size - i, kLanes);
      const F32 v = loadSome(input + i, lanes);
      add(0, keepLanes(v, lanes, input[0]), v);
    }
    nonzeros += sumOfLanes(counts);
  }
  Extremes result{input[0], input[0], nonzeros, sumOfLanes(largest >= I32(splat(kInfinity))) == 0};
  for (int lane = 0; lane < kLanes; ++lane) {
    result.low = atMost(result.low, atMost(lows[0][lane], lows[1][lane]));
    result.high = atLeast(result.high, atLeast(highs[0][lane], highs[1][lane]));
  }
  return result;
}

template <>
bool leavesInterval<kIsa>(const uint8_t* input, int64_t count, uint8_t low, uint8_t high) {
  const auto width = static_cast<uint8_t>(high - low);
  int64_t i = 0;
  for (; i + int64_t{sizeof(U8)} <= count; i += sizeof(U8)) {
    if (anyAbove(load<U8>(input + i) - low, width - U8{})) return true;
  }
  for (; i < count; ++i) {
    if (input[i] < low || input[i] > high) return true;
  }
  return false;
}

template <>
int64_t sumDistances<kIsa>(const uint8_t* input, const uint8_t* others, uint8_t centre, int64_t count) {
  constexpr int kPiece = 1 << 20;  // so that a lane's sum fits
  const auto distance = [](auto a, auto b) { return atLeast(a, b) - atMost(a, b); };
  int64_t total = 0;
  for (int64_t i = 0; i < count;) {
    I32 sums{};
    const int64_t end = i + stepCount(count - i, kPiece);
    for (; i + int64_t{sizeof(U8)} <= end; i += sizeof(U8)) {
      const U8 distances = distance(load<U8>(input + i), others ? load<U8>(others + i) : centre - U8{});
      sums += dot4(I32{}, I32(distances), splat(0x01010101));
    }
    for (total += sumOfLanes(sums); i < end; ++i) total += distance(input[i], others ? others[i] : centre);
  }
  return total;
}

}  // namespace jitquant::kernels
