// How far the results that a kernel rounds to bytes lay beyond their range, and what finding a better range
// takes.
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/isa.h"

namespace jitquant::kernels {

// An excess is counted in steps of two levels. One that fills a byte counts as this much, which is never
// tolerated.
inline constexpr int64_t kSevereClipping = int64_t{1} << 40;

// A sample is too quiet for a range if it stays within this share of it. Ordinary ones seldom do.
inline constexpr double kQuietShare = 1. / 6;
// The same where floats enter. All the layers that follow see a quiet input, though biases may hide it.
inline constexpr double kQuietInputShare = 1. / 4;

// For each sample, the sum of the squares of the levels that were clipped. The sums are integers, so they do
// not depend on the instruction set or on how threads divide the work.
struct ClippingSums {
  int64_t* sums = nullptr;  // null if nothing is watched
  // Element i belongs to sample (start + i) / stride % samples.
  int64_t start = 0;
  int64_t stride = 1;
  int64_t samples = 1;
  // The clamp that the model itself applies, in levels. What lies beyond it is not lost.
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  // The ends of the range that clamp does not close.
  bool watchesLow = false;
  bool watchesHigh = false;
  // Optional, where that differs by column: a byte b is at no such end if b - firsts[c] <= spans[c], modulo
  // 256. Both go on for a vector past the last column, with the first columns again.
  const uint8_t* firsts = nullptr;
  const uint8_t* spans = nullptr;

  [[gnu::always_inline]] bool watches() const { return watchesLow || watchesHigh; }
};

// Adds what rounding input[i] * inverseScale + zeroPoint would clip, as element `start` + i.
template <Isa>
void sumClipping(const float* input, int64_t count, float inverseScale, float zeroPoint,
                 const ClippingSums& clipping, int64_t start);

struct Extremes {
  float low, high;
  int64_t nonzeros;
  bool isFinite;
};

// There must be at least one element.
template <Isa>
Extremes findExtremes(const float* input, int64_t count);

// Whether some byte lies outside [low, high]. It stops at the first.
template <Isa>
bool leavesInterval(const uint8_t* input, int64_t count, uint8_t low, uint8_t high);

// Of each byte from the same one of `others`, or from `centre` if that is null.
template <Isa>
int64_t sumDistances(const uint8_t* input, const uint8_t* others, uint8_t centre, int64_t count);

}  // namespace jitquant::kernels
