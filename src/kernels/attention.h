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

// softmax(scale * query key^T + mask) value, for one head. A query that may see no key gives zeros.
struct AttentionHead {
  StridedRows<const float> query, key, value;
  StridedRows<float> output;
  StridedRows<const float> addedMask;   // optional, [queries, keys]
  StridedRows<const uint8_t> keepMask;  // optional, [queries, keys]; zero hides a key
  int64_t keys, keyFeatures, valueFeatures;
  float scale;
  bool causal;  // query i sees keys 0 to i
  // Optional: the query, key and value of the next head, which has the same strides, for prefetching.
  const float* upcoming[3] = {};
};

// Queries are worked on in blocks of this many. It decides how results round, so it is the same for every
// tile.
inline constexpr int64_t kQueryBlock = 24;

template <Isa>
int64_t attentionScratchFloats(const AttentionHead& head);

template <Isa>
void attend(const AttentionHead& head, int64_t queryBegin, int64_t queryEnd, float* scratch);

// The same with both multiplies in int8, for up to this many keys and features; more could overflow.
inline constexpr int64_t kLargestInt8Attention = 1 << 15;

template <Isa>
int64_t attentionInt8ScratchFloats(const AttentionHead& head);

template <Isa>
void attendInt8(const AttentionHead& head, int64_t queryBegin, int64_t queryEnd, float* scratch);

}  // namespace jitquant::kernels
