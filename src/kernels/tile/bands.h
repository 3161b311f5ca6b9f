// Products of a band of 16 rows and a panel of up to 64 columns, on Intel's matrix unit.
//
// Registers 0 to 3 hold the sums of four blocks of columns, 4 holds 64 bytes of each row, and 5 to 7 take
// turns with the weights, whose packed layout is the one that tdpbusd reads. The instructions are written as
// assembly because g++'s intrinsics do not say which memory they touch.
#pragma once

#include "kernels/tile/row_block.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

inline constexpr int kMatrixRows = 16;
inline constexpr int64_t kBandDepth = 64;  // per instruction

// Below this, most of an instruction's work would be on padding.
JITQUANT_INLINE bool suitsBands(int64_t rows, int64_t depth) { return rows >= 6 && depth >= kBandDepth; }

// Gives the thread's matrix registers their shapes for a scope. Other libraries set shapes of their own.
class BandScope {
 public:
  BandScope(int64_t rows, int64_t depth) : active_(suitsBands(rows, depth)) {
    if (active_) asm volatile("ldtilecfg (%0)" : : "r"(&kShapes) : "memory");
  }
  ~BandScope() {
    if (active_) asm volatile("tilerelease");
  }
  BandScope(const BandScope&) = delete;
  BandScope& operator=(const BandScope&) = delete;

 private:
  struct alignas(64) Shapes {
    uint8_t palette, startRow, reserved[14];
    uint16_t rowBytes[16];
    uint8_t rows[16];
  };
  static constexpr Shapes kShapes{
      1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

  bool active_;
};

template <int kRegister>
JITQUANT_INLINE void loadMatrix(const void* source, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(source), "r"(stride), "i"(kRegister) : "memory");
}

template <int kRegister>
JITQUANT_INLINE void storeMatrix(void* target, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(target), "r"(stride), "i"(kRegister) : "memory");
}

template <int kBlocks, class Body>
JITQUANT_INLINE void forEachBlock(Body body) {
  if constexpr (kBlocks > 1) forEachBlock<kBlocks - 1>(body);
  body.template operator()<kBlocks - 1>();
}

// The distance between the band's rows if it is whole and they are evenly spaced, and zero otherwise.
JITQUANT_INLINE int64_t evenStride(const uint8_t* const* starts, int count) {
  if (count < kMatrixRows) return 0;
  const int64_t stride = starts[1] - starts[0];
  bool even = true;
  for (int r = 2; r < kMatrixRows; ++r) even &= starts[r] - starts[r - 1] == stride;
  return even ? stride : 0;
}

// Writes the sums of activation * weight for `count` rows from `row`, as [kMatrixRows][kPanelColumns].
// Each step also prefetches `fetchBytes` from `upcoming` on.
template <int kBlocks>
[[gnu::noinline]] void multiplyBand(const RowBlock& block, int row, int count, const int8_t* weights,
                                    int64_t blockBytes, const int8_t* upcoming, int64_t fetchBytes,
                                    int32_t* products) {
  const auto step = [&](const uint8_t* rows, int64_t stride, int64_t k) __attribute__((always_inline)) {
    loadMatrix<4>(rows, stride);
    forEachBlock<kBlocks>([&]<int kBlock>() {
      constexpr int kWeights = 5 + kBlock % 3;
      loadMatrix<kWeights>(weights + kBlock * blockBytes + k * kBlockColumns, kBlockColumns * kDepthStep);
      asm volatile("tdpbusd %%tmm%c0, %%tmm4, %%tmm%c1" : : "i"(kWeights), "i"(kBlock));
    });
    for (int64_t i = 0; i < fetchBytes; i += kCacheLine) __builtin_prefetch(upcoming + i, 0, 2);
    upcoming += fetchBytes;
  };
  forEachBlock<kBlocks>([]<int kBlock>() { asm volatile("tilezero %%tmm%c0" : : "i"(kBlock)); });

  const uint8_t* const* starts = block.starts + row;
  const int64_t depth = block.segments * block.segmentDepth, stride = evenStride(starts, count);
  int64_t done = 0;
  if (stride != 0 && (block.segments == 1 || block.segmentDepth % kBandDepth == 0)) {
    for (int64_t s = 0; s < block.segments; ++s) {
      for (int64_t k = 0; k + kBandDepth <= block.segmentDepth; k += kBandDepth, done += kBandDepth)
        step(starts[0] + block.segmentOffsets[s] + k, stride, done);
    }
  }

  // The rest is gathered. Rows past `count` hold anything, and their sums are not read.
  constexpr int kGatherDepth = 512, kGatherStride = kBandDepth + kGatherDepth;
  alignas(64) uint8_t memory[kMatrixRows * kGatherStride];
  uint8_t* const gathered = memory + kBandDepth;
  while (done < depth) {
    const int length = stepCount(depth - done, kGatherDepth);
    forEachRun(block, done, length, [&](int64_t source, int target, int bytes) {
      for (int i = 0; i < bytes; i += kBandDepth) {
        const int part = stepCount(bytes - i, kBandDepth);
        for (int64_t r = 0; r < count; ++r)
          storePartial(gathered + r * kGatherStride + target + i, loadPartial(starts[r] + source + i, part),
                       part);
      }
    });
    const int64_t whole = length & -kBandDepth;
    for (int64_t k = 0; k < whole; k += kBandDepth) step(gathered + k, kGatherStride, done + k);
    done += length;
    if (whole == length) continue;
    // The last step moves back to stay within the weights, and has zeros where it overlaps the one before.
    uint8_t* const last = gathered + length - kBandDepth;
    for (int64_t r = 0; r < count; ++r)
      storePartial(last + r * kGatherStride, U8{}, static_cast<int>(kBandDepth + whole - length));
    step(last, kGatherStride, done - kBandDepth);
  }

  forEachBlock<kBlocks>([&]<int kBlock>() {
    storeMatrix<kBlock>(products + kBlock * kBlockColumns, kPanelColumns * sizeof(int32_t));
  });
}

// The matrix unit takes the products, and `Registers` finishes them. It also multiplies the rows that are too
// few for a band.
template <class Registers>
struct Bands : Registers {
  using Finisher = Registers;
  using Scope = BandScope;

  static constexpr const char* kName = "bands";
  static constexpr int kBandRows = kMatrixRows;

  static bool suits(const PackedWeights& weights) { return weights.depth >= kBandDepth; }

  // Calls finish(first row, row count, products) for each band, and returns the first row that is left over.
  // The bands share out the fetching of the weights from `upcoming` on, if `fetches`.
  template <int kWidth, class Finish>
  JITQUANT_INLINE static int multiply(const RowBlock& block, const int8_t* weights, int64_t blockBytes,
                                      const int8_t*& upcoming, bool fetches, const Finish& finish) {
    const int64_t depth = block.segments * block.segmentDepth;
    int row = 0;
    while (suitsBands(block.count - row, depth)) {
      const int count = stepCount(block.count - row, kBandRows);
      const int64_t share = divideUp(kBandDepth * kPanelColumns, divideUp(block.count, kBandRows));
      const int64_t fetchBytes = fetches ? share : 0;
      alignas(64) int32_t products[kBandRows * kPanelColumns];
      multiplyBand<kWidth>(block, row, count, weights, blockBytes, upcoming, fetchBytes, products);
      upcoming += fetchBytes * (depth / kBandDepth);
      finish(row, count, products);
      row += count;
    }
    return row;
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
