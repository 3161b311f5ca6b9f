#include "kernels/winograd.h"

#include <utility>

#include "kernels/simd/epilogue.h"
#include "kernels/simd/multiply.h"
#include "kernels/simd/staged_writer.h"
#include "kernels/vec/zip.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kPositions = kWinogradPositions;
constexpr int kSum = kWinogradSumPosition;
constexpr int kChannels = sizeof(U8);  // per step
constexpr int kGroup = kWinogradGroup;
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
[[gnu::noinline]] void transformInput(const WinogradArgs args, const WinogradScratch layout, Tile* tiles) {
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
      pairs[i] = transformPatch(args, patch, wordsOf(i));
      if ((x += 2) < args.width.output) continue;
      x = 0;
      if ((y += 2) < args.height.output) continue;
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

// Keeps the products of one position, in units of the transformed input's levels.
struct ProductStore {
  template <int kRows, int kVectors>
  JITQUANT_INLINE void operator()(int64_t row, int64_t /*column*/, int /*count*/,
                                  F32 (&sums)[kRows][kVectors]) const {
    float* const target = products + row * WinogradScratch::kProductStride;
    F32 factors[kVectors];
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) factors[v] = load<F32>(scales + v * kLanes);
    JITQUANT_UNROLL for (int64_t r = 0; r < kRows; ++r) {
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
        store(target + r * WinogradScratch::kProductStride + v * kLanes, sums[r][v] * factors[v]);
      }
    }
  }

  float* products;
  const float* scales;
};

// Up to kPanelColumns columns at every position. Each fetches the weights of the next.
void multiplyPositions(const WinogradArgs& args, const WinogradScratch& layout, const PackedMatrix* matrices,
                       int64_t firstColumn, int count) {
  constexpr int kWidth = kTileVectors * kLanes;
  const uint8_t* starts[kMaxWinogradBlock];
  for (int t = 0; t < args.tiles; ++t) starts[t] = args.scratch + layout.inputs + t * layout.rowBytes;
  int64_t offset = 0;
  RowBlock block{
      .starts = starts, .count = args.tiles, .segmentOffsets = &offset, .segmentDepth = matrices->depth};
  auto* products = reinterpret_cast<float*>(args.scratch + layout.products);
  const int64_t blocksEnd = roundUp(args.columnEnd, kBlockColumns);
  const int64_t fetchShare =
      divideUp(256, atLeast((args.tiles + kTileRows - 4) / kTileRows, 1));  // in 256ths
  for (int p = 0; p < kPositions; ++p, offset += layout.inputStride, products += kPanelColumns) {
    block.zeroPoint = zeroPointAt(p, args.inputZeroPoint);
    const PackedMatrix& next = matrices[(p + 1) % kPositions];
    for (int start = 0; start < count; start += kWidth) {
      const int64_t column = firstColumn + start;
      const int64_t upcoming = atMost(p + 1 < kPositions ? column : column + kPanelColumns, blocksEnd);
      const int64_t bytesPerStep = atMost<int64_t>(kWidth, blocksEnd - upcoming) * kDepthStep;
      const tile::Panel panel{block,
                              matrices[p],
                              nullptr,
                              column,
                              stepCount(count - start, kWidth),
                              tile::columnWeights(next, upcoming),
                              atMost((bytesPerStep * fetchShare) >> 8, 2 * tile::kCacheLine)};
      const ProductStore store{products + start, matrices[p].scales + column};
      [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
        ((divideUp(panel.columnCount, kLanes) == kIndex + 1 ? tile::runPanel<kIndex + 1, false>(panel, store)
                                                            : void()),
         ...);
      }(std::make_integer_sequence<int, kTileVectors>());
    }
  }
}

// One vector of each of a tile's four pixels. The sum position counts once in all of them.
JITQUANT_INLINE void applyA(const float* products, const Tile& tile, F32 offset, F32 (&pixels)[4]) {
  F32 left[4], right[4];
  const auto at = [&](int64_t p)
                      __attribute__((always_inline)) { return load<F32>(products + p * kPanelColumns); };
  JITQUANT_UNROLL for (int i = 0; i < 4; ++i) {
    const F32 third = at(4 * i + 2);
    left[i] = at(int64_t{4} * i) + third;
    right[i] = third + at(4 * i + 3);
    if (4 * i + 1 != kSum) {
      const F32 second = at(4 * i + 1);
      left[i] += second;
      right[i] -= second;
    }
  }
  const F32 base = fma(at(kSum), splat(tile.sumScale), offset);
  const F32 scale = splat(tile.differenceScale);
  // `right` has the opposite sign.
  pixels[0] = fma(left[0] + left[1] + left[2], scale, base);
  pixels[1] = fma(right[0] + right[1] + right[2], -scale, base);
  pixels[2] = fma(left[1] - left[2] - left[3], scale, base);
  pixels[3] = fma(right[1] - right[2] - right[3], -scale, base);
}

enum class Ending : uint8_t { plain, general, activated };

// kVectors vectors of columns, of which only the last may be partial.
template <int kVectors, Ending kEnding>
void transformOutput(const WinogradArgs& args, const PackedMatrix& matrix, const Tile* tiles,
                     const float* products, int64_t column, int count) {
  const Writer writer(args.epilogue);
  const PlainRounder round(kEnding == Ending::plain ? args.epilogue : Epilogue{.low = 0, .high = 0});
  uint8_t* const bytes = args.epilogue.bytes;
  const int64_t columns = matrix.columns, rowStep = args.width.output * columns;
  F32 offsets[kVectors];
  JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
    offsets[v] = ColumnScaling::of(matrix, column + v * kLanes, args.inputScale, args.epilogue).offset;
  }
  for (const Tile* end = tiles + args.tiles; tiles != end;
       ++tiles, products += WinogradScratch::kProductStride) {
    const Tile tile = *tiles;
    F32 values[4][kVectors];
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      F32 pixels[4];
      applyA(products + v * kLanes, tile, offsets[v], pixels);
      JITQUANT_UNROLL for (int i = 0; i < 4; ++i) values[i][v] = pixels[i];
    }
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) {
      if ((i >= 2 && !tile.hasSecondRow) || (i % 2 == 1 && !tile.hasSecondColumn)) continue;
      const int64_t index = (tile.output + i % 2) * columns + i / 2 * rowStep + column;
      if constexpr (kEnding == Ending::plain) {
        storePartial(bytes + index, round(values[i]), count);
      } else if constexpr (kEnding == Ending::general) {
        writer.write(index, values[i], count);
      } else if (i % 2 == 0) {
        auto* const row = reinterpret_cast<F32*>(values) + std::ptrdiff_t{i} * kVectors;
        writeStaged(args.epilogue, {index, columns, count, column}, row, tile.hasSecondColumn ? 2 : 1);
      }
    }
  }
}

template <int kVectors>
auto outputTransformFor(const Epilogue& epilogue) {
  if (epilogue.plain) return transformOutput<kVectors, Ending::plain>;
  return epilogue.activates() ? transformOutput<kVectors, Ending::activated>
                              : transformOutput<kVectors, Ending::general>;
}

}  // namespace

template <>
void convolveWinograd<kIsa>(const WinogradArgs& args, const PackedMatrix* matrices) {
  const WinogradScratch layout(args.channels, args.tiles);
  Tile tiles[kMaxWinogradBlock];
  transformInput(args, layout, tiles);
  const auto* products = reinterpret_cast<const float*>(args.scratch + layout.products);
  for (int64_t column = args.columnBegin; column < args.columnEnd; column += kPanelColumns) {
    const int count = stepCount(args.columnEnd - column, kPanelColumns);
    multiplyPositions(args, layout, matrices, column, count);
    for (int start = 0; start < count;) {
      const bool isWide = count - start > 3 * kLanes;
      const int width = stepCount(count - start, isWide ? 4 * kLanes : kLanes);
      const auto transform =
          isWide ? outputTransformFor<4>(args.epilogue) : outputTransformFor<1>(args.epilogue);
      transform(args, *matrices, tiles, products + start, column + start, width);
      start += width;
    }
  }
}

}  // namespace jitquant::kernels
