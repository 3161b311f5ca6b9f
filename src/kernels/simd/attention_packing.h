// The scratch memory of int8 attention, and the keys and values that are packed in it.
#pragma once

#include "kernels/simd/softmax.h"

namespace jitquant::kernels::JITQUANT_SET {

// A feature x is evened to x * gain + shift, and is restored by x * size + centre.
struct Features {
  int64_t count;
  float *gains, *shifts, *sizes, *centres;
};

// Hands out the parts of the scratch memory. Without memory it only adds up their sizes.
class Workspace {
  float* start_;
  int64_t used_ = 0;

  template <class T>
  T* take(int64_t count) {
    T* part = start_ ? reinterpret_cast<T*>(start_ + used_) : nullptr;
    used_ += roundUp(count * int64_t{sizeof(T)}, 64) / 4;
    return part;
  }

  template <class T>
  StridedRows<T> takeRows(int64_t stride) {
    return {take<T>(kQueryBlock * stride), stride};
  }

  Features takeFeatures(int64_t count) {
    return {count, take<float>(count), take<float>(count), take<float>(count), take<float>(count)};
  }

 public:
  Workspace(const AttentionHead& head, float* scratch)
      : start_(scratch),
        keyDepth(roundUp(head.keyFeatures, kDepthStep)),
        valueDepth(roundUp(head.keys, kDepthStep)),
        keys(take<int8_t>(roundUp(head.keys, kBlockColumns) * keyDepth)),
        values(take<int8_t>(roundUp(head.valueFeatures, kBlockColumns) * valueDepth)),
        keySums(take<int32_t>(head.keys)),
        valueSums(take<int32_t>(head.valueFeatures)),
        keyScales(take<float>(head.keys)),
        valueScales(take<float>(head.keys)),
        keyFeatures(takeFeatures(head.keyFeatures)),
        valueFeatures(takeFeatures(head.valueFeatures)),
        floatQueries(take<int32_t>(head.queries)),
        evened(takeRows<float>(roundUp(atLeast(head.keyFeatures, head.valueFeatures), kLanes))),
        scores(takeRows<float>(scoreStride(head.keys))),
        levels(takeRows<uint8_t>(roundUp(atLeast(head.keys, head.keyFeatures), int64_t{sizeof(U8)}))) {}

  int64_t floats() const { return used_; }

  int64_t keyDepth, valueDepth;
  int8_t *keys, *values;
  int32_t *keySums, *valueSums;
  float *keyScales, *valueScales;
  Features keyFeatures, valueFeatures;
  int32_t* floatQueries;
  StridedRows<float> evened;  // the tokens that are being quantized
  StridedRows<float> scores;
  StridedRows<uint8_t> levels;  // of the queries, and then of the weights
};

// These measure the features on the tokens of `sample`, and then round and pack the first `keys` tokens. A
// column of the result is a key, or a feature of the values.
PackedMatrix packKeys(const AttentionHead& head, const int32_t* sample, int64_t keys, const Workspace& space);
PackedMatrix packValues(const AttentionHead& head, const int32_t* sample, int64_t keys,
                        const Workspace& space);

// The weights' zero point is 0, so the columns' sums matter only to a tile that offsets its activations.
void sumValues(const AttentionHead& head, int64_t keys, const Workspace& space);

}  // namespace jitquant::kernels::JITQUANT_SET
