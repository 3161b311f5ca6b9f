#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

// Rows of adjacent elements, `stride` elements apart.
template <class T>
struct StridedRows {
  T* data = nullptr;
  int64_t stride = 0;

  [[gnu::always_inline]] T* operator[](int64_t row) const { return data + row * stride; }
};

// From this many keys, int8 attention learns the offset and the size of each feature.
inline constexpr int kSampleKeys = 24;

// Quantizing a token costs more than int8 saves on it, unless it meets enough others. Among very many
// keys, weights that are too small even for 16 bits could add up.
inline constexpr int64_t kFewestInt8Tokens = 48, kMostInt8Keys = 4096;
// More could overflow.
inline constexpr int64_t kMostInt8Features = 1 << 15;

// What the masks leave to one query.
struct Sight {
  int32_t keys;  // how many it sees
  int32_t end;   // no key from here on gets any weight
  bool isPlain;  // the masks leave every score before `end` as it is
  bool suitsInt8;
};

// All that depends on a head's masks alone, so heads with the same masks can share it.
struct MaskSurvey {
  // Keys that every query which suits int8 sees, so that no hidden key decides how a seen one is rounded.
  int32_t sample[kSampleKeys];
  Sight* sights;  // by query
  // The usual case: all surveyed queries suit int8, and their sights have one end.
  bool isUniform = false;
};

// softmax(scale * query key^T + mask) value, for one head. A query that may see no key gives zeros.
struct AttentionHead {
  StridedRows<const float> query, key, value;
  StridedRows<float> output;
  StridedRows<const float> addedMask;   // optional, [queries, keys]
  StridedRows<const uint8_t> keepMask;  // optional, [queries, keys]; zero hides a key
  int64_t queries, keys, keyFeatures, valueFeatures;
  float scale;
  bool causal;  // query i sees keys 0 to i
  // Optional: the query, key and value of the next head, which has the same strides, for prefetching.
  const float* upcoming[3] = {};
};

// Queries are worked on in blocks of this many. A query's result does not depend on the others of its block.
inline constexpr int64_t kQueryBlock = 24;

template <Isa>
int64_t attentionScratchFloats(const AttentionHead& head);

template <Isa>
void attend(const AttentionHead& head, int64_t queryBegin, int64_t queryEnd, float* scratch);

// The same for the listed queries, which reads no key past the end of their sights.
template <Isa>
void attendListed(const AttentionHead& head, const MaskSurvey& survey, const int32_t* queries, int64_t count,
                  float* scratch);

// Fills in the sample, and the sights of these queries.
template <Isa>
void surveyMasks(const AttentionHead& head, int64_t queryBegin, int64_t queryEnd, MaskSurvey& survey);

template <Isa>
int64_t attentionInt8ScratchFloats(const AttentionHead& head);

// Runs both multiplies in int8, for the queries that suit it and whose results it serves well.
template <Isa>
void attendInt8(const AttentionHead& head, const MaskSurvey& survey, int64_t queryBegin, int64_t queryEnd,
                float* scratch);

}  // namespace jitquant::kernels
