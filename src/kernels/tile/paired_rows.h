// The rows that the paired tile reads: copies with 7 bits and shifted pairs, each followed by a Trailer.
#pragma once

#include "kernels/paired_steps.h"
#include "kernels/simd/float_math.h"
#include "kernels/tile/row_block.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

class PairedRows {
 public:
  static constexpr int64_t kGroupDepth = 3 * kDepthStep;
  static constexpr uint8_t kShift = 64;

  // A step in which some level has its eighth bit.
  struct WideStep {
    int32_t position;  // along the depth
    int32_t eighthBits;
  };
  struct Trailer {
    int32_t term;
    const WideStep *firstWide, *lastWide;
  };

  // Nothing is written until `prepare`.
  PairedRows(const RowBlock& block, uint8_t* space)
      : given_(block),
        depth_(block.segments * block.segmentDepth),
        layout_(block.count, depth_),
        space_(space) {}

  // False if too many steps are wide.
  [[gnu::noinline]] bool prepare() {
    auto* wide = reinterpret_cast<WideStep*>(space_ + layout_.wideSteps);
    for (int row = 0; row < given_.count; ++row) {
      uint8_t* target = space_ + row * layout_.rowStride;
      Trailer trailer{0, wide, wide};
      if (!prepareRow(contiguousRow(row, target), target, wide, trailer.term)) return false;
      trailer.lastWide = wide;
      std::memcpy(target + depth_, &trailer, sizeof trailer);
      starts_[row] = target;
    }
    return true;
  }

  RowBlock block() const {
    return {.starts = starts_,
            .count = given_.count,
            .firstRow = given_.firstRow,
            .segmentDepth = depth_,
            .zeroPoint = given_.zeroPoint,
            .zeroPoints = given_.zeroPoints};
  }

 private:
  static constexpr uint8_t kEighthBit = 0x80, kSevenBits = 0x7f;
  static constexpr int kVector = sizeof(U8);

  // A row of several segments is gathered in `target`.
  const uint8_t* contiguousRow(int row, uint8_t* target) const {
    if (given_.segments == 1) return given_.starts[row] + given_.segmentOffsets[0];
    for (int64_t s = 0; s < given_.segments; ++s) {
      const uint8_t* segment = given_.starts[row] + given_.segmentOffsets[s];
      for (int64_t k = 0; k < given_.segmentDepth; k += kVector) {
        store(target + s * given_.segmentDepth + k,
              loadPartial(segment + k, stepCount(given_.segmentDepth - k, kVector)));
      }
    }
    return target;
  }

  bool listWideSteps(U8 bytes, int64_t k, WideStep*& wide) const {
    const auto* end = reinterpret_cast<const WideStep*>(space_ + layout_.bytes);
    const I32 eighthBits = I32(bytes & kEighthBit);
    for (unsigned lanes = _mm512_test_epi32_mask(__m512i(eighthBits), __m512i(eighthBits)); lanes != 0;
         lanes &= lanes - 1) {
      if (wide == end) return false;
      const int lane = __builtin_ctz(lanes);
      *wide++ = {static_cast<int32_t>(k + lane * kDepthStep), eighthBits[lane]};
    }
    return true;
  }

  // It may work in place.
  JITQUANT_INLINE bool prepareRow(const uint8_t* levels, uint8_t* target, WideStep*& wide,
                                  int32_t& term) const {
    constexpr int64_t kPeriod = int64_t{3} * kVector;
    const int64_t depth = depth_, pairedDepth = depth / kGroupDepth * kGroupDepth;
    I32 terms[3] = {};
    bool fits = true;
    // Vector `phase` of a period, of which `paired` bytes come before the plain steps that end the row.
    const auto add = [&](int64_t k, int phase, U8 bytes, U8 next, int paired) __attribute__((always_inline)) {
      if (_mm512_movepi8_mask(__m512i(bytes)) != 0) [[unlikely]]
        fits = listWideSteps(bytes, k, wide);
      const I32 steps = laneIndices(Lanes{});
      const I32 places = steps * int{kDepthStep} < paired ? (steps + phase * kLanes) % 3 : splat(2);
      const U8 shifted = (bytes & kSevenBits) + ((U8(places == 0) & kShift) - (U8(places == 1) & kShift));
      store(target + k, shifted);
      terms[phase] = dot4(terms[phase], I32(shifted) & (places == 0), I32((next & kSevenBits) - kShift));
    };
    int64_t k = 0;
    for (; k + kPeriod <= depth; k += kPeriod) {
      JITQUANT_UNROLL for (int phase = 0; phase < 3; ++phase) {
        const int64_t i = k + int64_t{phase} * kVector;
        // The last step of a period is a plain one, so nothing past it is needed.
        const U8 next = loadPartial(levels + i + kDepthStep, phase == 2 ? kVector - kDepthStep : kVector);
        add(i, phase, load<U8>(levels + i), next, kVector);
      }
    }
    JITQUANT_UNROLL for (int phase = 0; phase < 3; ++phase, k += kVector) {
      if (k >= depth) break;
      add(k, phase, loadPartial(levels + k, stepCount(depth - k, kVector)),
          loadPartial(levels + k + kDepthStep, stepCount(depth - k - kDepthStep, kVector)),
          stepCount(pairedDepth - k, kVector));
    }
    term = sumOfLanes(terms[0] + terms[1] + terms[2]);
    return fits;
  }

  const RowBlock& given_;
  int64_t depth_;
  PairingSpace layout_;
  uint8_t* space_;
  const uint8_t* starts_[kMaxBlockRows];
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
