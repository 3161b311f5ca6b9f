// 3x3 convolutions of stride 1 by Winograd's F(2x2, 3x3) (Lavin and Gray, 2016).
//
// A tile is 2x2 output pixels. Its 4x4 input pixels d become B'dB, each of those 16 positions is
// multiplied by a matrix of its own, and the products m become A'mA:
//
//   B' = 1  0 -1  0      A' = 1  1  1  0
//        0  1  1  0           0  1 -1 -1
//        0 -1  1  0
//        0  1  0 -1
//
// B'dB needs up to 11 bits. A tile whose values do not fit bytes is scaled down until they do, so
// nothing saturates and quiet tiles are exact. Position (1, 1) is the sum of four pixels and all
// others are differences, which are smaller, so it has a factor of its own.
#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/isa.h"
#include "kernels/packed_matrix.h"

namespace jitquant::kernels {

inline constexpr int kWinogradPositions = 16;
inline constexpr int kWinogradSumPosition = 5;
// Sums over this many channels fit 32 bits.
inline constexpr int64_t kMaxWinogradChannels = 32768;
inline constexpr int kMaxWinogradBlock = 72;
inline constexpr int kWinogradGroup = 4;  // tiles that are transformed together
// Factors are multiples of 1 / kWinogradUnit.
inline constexpr int kWinogradUnit = 1 << 15;
inline constexpr int kWinogradDifferenceLimit = 127;

// The greatest magnitude of a scaled sum. Sums are unsigned if the input is.
[[gnu::always_inline]] constexpr int winogradSumLimit(int32_t inputZeroPoint) {
  return inputZeroPoint == 0 ? 255 : kWinogradDifferenceLimit;
}

// Where the parts of the working memory lie, in bytes, for a block of tiles. The strides of
// positions have a spare cache line, so that they do not compete for one set of the cache.
struct WinogradScratch {
  [[gnu::always_inline]] WinogradScratch(int64_t channels, int64_t tiles)
      : rowBytes(roundUp(channels, 64)),
        inputStride((tiles * rowBytes) | 64),
        wordBytes(kWinogradPositions * rowBytes * 2),
        words(patch + kWinogradPositions * rowBytes),
        inputs(words + kWinogradGroup * wordBytes),
        products(inputs + kWinogradPositions * inputStride),
        bytes(products + tiles * kProductStride * 4) {}

  static constexpr int64_t kProductStride = kWinogradPositions * kPanelColumns + 16;  // floats per tile
  int64_t rowBytes;
  int64_t inputStride;  // from one position to the next
  int64_t wordBytes;    // of one tile's B'dB in 16 bits
  int64_t patch = 64;   // 4x4 pixels with padding, after a vector of the zero point
  int64_t words;        // of a group of tiles
  int64_t inputs;       // [position][tile][channel]
  int64_t products;     // [tile][position][column of one panel]
  int64_t bytes;
};

struct WinogradArgs {
  struct Axis {
    int64_t input = 0;
    int64_t output = 0;
    int64_t padding = 0;
  };
  const uint8_t* input = nullptr;  // channels-last, unpadded
  Axis height;
  Axis width;
  int64_t channels = 0;
  float inputScale = 1;  // in the output's units
  int32_t inputZeroPoint = 0;
  int64_t firstTile = 0;    // tiles are numbered row by row, through the whole batch
  int tiles = 0;            // at most kMaxWinogradBlock
  int64_t columnBegin = 0;  // a multiple of kBlockColumns
  int64_t columnEnd = 0;
  Epilogue epilogue;
  uint8_t* scratch = nullptr;  // see WinogradScratch
};

// There is a matrix for each position, without zero points. The bias and the multiply tile are those of
// the first.
template <Isa>
void convolveWinograd(const WinogradArgs& args, const PackedMatrix* matrices);

}  // namespace jitquant::kernels
