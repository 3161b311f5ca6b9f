// The input's side of kernels/winograd.h: B'dB, and its way into bytes.
#pragma once

#include <utility>

#include "kernels/simd/prefetch.h"
#include "kernels/vec/zip.h"
#include "kernels/winograd.h"

namespace jitquant::kernels::JITQUANT_SET::winograd {

inline constexpr int kPositions = kWinogradPositions;
inline constexpr int kSum = kWinogradSumPosition;
inline constexpr int kChannels = sizeof(U8);  // per step
inline constexpr int kGroup = kWinogradGroup;
using U16 [[gnu::vector_size(sizeof(U8))]] = uint16_t;

struct Tile {
  int64_t output;  // the index of its first pixel
  bool hasSecondRow;
  bool hasSecondColumn;
  // What a level of its transformed input is worth, in the output's units.
  float differenceScale;
  float sumScale;
};

// For each lane, brings magnitudes of up to its peak within `limit`.
struct Shrink {
  JITQUANT_INLINE Shrink(I32 peaks, int limit) {
    // Peaks are so small that the quotient never rounds up to a whole number.
    const I32 units = __builtin_convertvector(
        toFloat(splat(limit * kWinogradUnit)) / toFloat(atLeast(peaks, splat(limit))), I32);
    // One unit less than 1 still leaves every value as it is.
    const I32 factor = atMost(units, splat(kWinogradUnit - 1));
    factors = factor | factor << 16;
    inverses = float{kWinogradUnit} / toFloat(units);
  }

  I32 factors;  // in both halves of the lane
  F32 inverses;
};

JITQUANT_INLINE I16 magnitude(I16 v) { return v < 0 ? -v : v; }

// Even and odd channels are widened apart, which takes no shuffle.
template <bool kOdd>
JITQUANT_INLINE I16 widen(U8 bytes) {
  return I16(kOdd ? U16(bytes) >> 8 : U16(bytes) & 0xff);
}

JITQUANT_INLINE U16 narrow(I16 even, I16 odd, uint16_t zeroPoints) {
  return U16(even) + (U16(odd) << 8) + zeroPoints;
}

template <int kHalf, int... kLane>
JITQUANT_INLINE I16 foldLanes(I16 v, std::integer_sequence<int, kLane...> lanes) {
  if constexpr (kHalf < kGroup) {
    return v;
  } else {
    const I16 swapped = I16(__builtin_shufflevector(I32(v), I32(v), (kLane ^ kHalf)...));
    return foldLanes<kHalf / 2>(atLeast(v, swapped), lanes);
  }
}

struct Peaks {
  I16 differences{};
  I16 sums{};

  // Differences in the low half of each lane, and sums in the high half.
  JITQUANT_INLINE I32 paired() const {
    const I32 a = I32(differences), b = I32(sums);
    return I32(atLeast(I16((a & 0xffff) | (b << 16)), I16((a >> 16) | (b & ~0xffff))));
  }
};

// Lane i gets the greatest halves among the lanes of pairs[i].
JITQUANT_INLINE I32 greatestOfEach(I32 (&pairs)[kGroup]) {
  zip<1, 4, 2>(pairs);
  const I16 greatest = atLeast(atLeast(I16(pairs[0]), I16(pairs[1])), atLeast(I16(pairs[2]), I16(pairs[3])));
  return I32(foldLanes<kLanes / 2>(greatest, std::make_integer_sequence<int, kLanes>()));
}

JITQUANT_INLINE void applyB(I16& a, I16& b, I16& c, I16& d) {
  const I16 sum = b + c;
  a -= c;
  d = b - d;
  c -= b;
  b = sum;
}

template <bool kOdd>
JITQUANT_INLINE void transformHalf(const U8 (&pixels)[kPositions], U8 zeroPoints, I16* words, Peaks& peaks) {
  I16 v[kPositions];
  JITQUANT_UNROLL for (int p = 0; p < kPositions; ++p) v[p] = widen<kOdd>(pixels[p]);
  JITQUANT_UNROLL for (int i = 0; i < 4; ++i) applyB(v[i], v[4 + i], v[8 + i], v[12 + i]);
  JITQUANT_UNROLL for (int i = 0; i < kPositions; i += 4) applyB(v[i], v[i + 1], v[i + 2], v[i + 3]);
  v[kSum] -= widen<kOdd>(zeroPoints) << 2;
  I16 rowPeaks[4] = {};
  JITQUANT_UNROLL for (int p = 0; p < kPositions; ++p) {
    store(words + (2 * p + kOdd), v[p]);
    if (p != kSum) rowPeaks[p / 4] = p % 4 == 0 ? magnitude(v[p]) : atLeast(rowPeaks[p / 4], magnitude(v[p]));
  }
  peaks.differences = atLeast(peaks.differences,
                              atLeast(atLeast(rowPeaks[0], rowPeaks[1]), atLeast(rowPeaks[2], rowPeaks[3])));
  peaks.sums = atLeast(peaks.sums, magnitude(v[kSum]));
}

JITQUANT_INLINE int32_t zeroPointAt(int position, int32_t inputZeroPoint) {
  return position == kSum && inputZeroPoint == 0 ? 0 : 128;
}

// A tile's 4x4 input pixels.
struct Patch {
  const uint8_t* first;
  int64_t rowStep;
  int64_t pixelStep;
};

// Writes B'dB in 16 bits, and returns its paired peaks.
JITQUANT_INLINE I32 transformPatch(const WinogradArgs& args, const Patch patch, I16* words) {
  Peaks peaks;
  for (int64_t channel = 0; channel < args.channels; channel += kChannels, words += int64_t{2} * kPositions) {
    const int count = stepCount(args.channels - channel, kChannels);
    U8 bytes[kPositions];
    const uint8_t* row = patch.first + channel;
    JITQUANT_UNROLL for (int p = 0; p < kPositions; p += 4, row += patch.rowStep) {
      keepInRegister(row);
      JITQUANT_UNROLL for (int i = 0; i < 4; ++i) bytes[p + i] =
          loadPartial(row + i * patch.pixelStep, count);
    }
    const U8 zeroPoints = loadPartial(args.scratch, count);
    transformHalf<false>(bytes, zeroPoints, words, peaks);
    transformHalf<true>(bytes, zeroPoints, words, peaks);
  }
  return peaks.paired();
}

// Writes a tile's row of each position's input.
JITQUANT_INLINE void shrinkToBytes(const WinogradArgs& args, const I16* words, I16 differenceFactor,
                                   I16 sumFactor, uint8_t* rows, int64_t stride) {
  for (int64_t channel = 0; channel < args.channels; channel += kChannels) {
    uint8_t* target = rows + channel;
    JITQUANT_UNROLL for (int p = 0; p < kPositions; ++p, words += 2, target += stride) {
      const I16 factor = p == kSum ? sumFactor : differenceFactor;
      keepInRegister(target);
      store(target,
            narrow(multiplyFraction(load<I16>(words), factor), multiplyFraction(load<I16>(words + 1), factor),
                   zeroPointAt(p, args.inputZeroPoint) * 0x101));
    }
  }
}

// The patch from (top, left) of an image. One that reaches into padding is copied.
JITQUANT_INLINE Patch patchAt(const WinogradArgs& args, const WinogradScratch& layout, int64_t image,
                              int64_t top, int64_t left) {
  const int64_t height = args.height.input, width = args.width.input, channels = args.channels;
  const auto pixel = [&](int64_t y, int64_t x) {
    return args.input + ((image * height + y) * width + x) * channels;
  };
  if (top >= 0 && top + 4 <= height && left >= 0 && left + 4 <= width) {
    return {pixel(top, left), width * channels, channels};
  }
  uint8_t* target = args.scratch + layout.patch;
  for (int64_t y = top; y < top + 4; ++y) {
    for (int64_t x = left; x < left + 4; ++x, target += layout.rowBytes) {
      const bool inside = y >= 0 && y < height && x >= 0 && x < width;
      for (int64_t c = 0; c < channels; c += kChannels) {
        store(target + c, inside ? loadPartial(pixel(y, x) + c, stepCount(channels - c, kChannels))
                                 : load<U8>(args.scratch));
      }
    }
  }
  return {args.scratch + layout.patch, 4 * layout.rowBytes, layout.rowBytes};
}

// Tiles are taken in groups, which share the slow steps from peaks to factors.
[[gnu::noinline]] inline void transformInput(const WinogradArgs args, const WinogradScratch layout,
                                             Tile* tiles) {
  store(args.scratch, static_cast<uint8_t>(args.inputZeroPoint) - U8{});
  const int64_t across = divideUp(args.width.output, 2), down = divideUp(args.height.output, 2);
  int64_t x = args.firstTile % across * 2;
  int64_t y = args.firstTile / across % down * 2;
  int64_t image = args.firstTile / across / down;
  const auto wordsOf = [&](int i) {
    return reinterpret_cast<I16*>(args.scratch + layout.words + i * layout.wordBytes);
  };
  uint8_t* rows = args.scratch + layout.inputs;
  for (int first = 0; first < args.tiles; first += kGroup, tiles += kGroup) {
    const int count = stepCount(args.tiles - first, kGroup);
    I32 pairs[kGroup] = {};
    for (int i = 0; i < count; ++i) {
      tiles[i].output = (image * args.height.output + y) * args.width.output + x;
      tiles[i].hasSecondRow = y + 1 < args.height.output;
      tiles[i].hasSecondColumn = x + 1 < args.width.output;
      const Patch patch = patchAt(args, layout, image, y - args.height.padding, x - args.width.padding);
      for (int below = 4; below < 6; ++below) {  // what the next row of tiles adds
        const int64_t row = image * args.height.input + y - args.height.padding + below;
        prefetchBytes(args.input, (row * args.width.input + x) * args.channels, 2 * args.channels);
      }
      pairs[i] = transformPatch(args, patch, wordsOf(i));
      x += 2;
      if (x < args.width.output) continue;
      x = 0;
      y += 2;
      if (y < args.height.output) continue;
      y = 0;
      ++image;
    }
    const I32 peaks = greatestOfEach(pairs);
    const Shrink differences(peaks & 0xffff, kWinogradDifferenceLimit);
    const Shrink sums(peaks >> 16, winogradSumLimit(args.inputZeroPoint));
    for (int i = 0; i < count; ++i, rows += layout.rowBytes) {
      tiles[i].differenceScale = differences.inverses[i] * args.inputScale;
      tiles[i].sumScale = sums.inverses[i] * args.inputScale;
      shrinkToBytes(args, wordsOf(i), I16(splat(differences.factors[i])), I16(splat(sums.factors[i])), rows,
                    layout.inputStride);
    }
  }
}

}  // namespace jitquant::kernels::JITQUANT_SET::winograd
