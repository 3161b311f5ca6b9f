// Quantization of float rows at run time, each with a scale and zero point of its own.
#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

inline constexpr int64_t kRotationBlock = 64;

// A feature stands for scale * (q - zeroPoint). The scale is NaN if the row was not finite.
struct RowParams {
  float scale;
  float zeroPoint;
};

// Rows in memory that someone else owns.
struct QuantizedRows {
  uint8_t* levels;
  int64_t stride;
  RowParams* params;

  [[gnu::always_inline]] QuantizedRows from(int64_t row) const {
    return {levels + row * stride, stride, params + row};
  }
};

// Applied before quantization, in this order: subtract `shift`, multiply by `gain`, rotate.
struct RowTransform {
  const float* shift = nullptr;  // optional, per feature
  const float* gain = nullptr;   // optional, per feature
  bool rotate = false;
  const float* gate = nullptr;  // optional, per feature: a factor that comes before all the rest
  uint8_t greatestLevel = 255;
};

// The orthonormal Hadamard transform of each whole block; the tail is copied. May work in place.
template <Isa>
void rotateRow(const float* input, int64_t features, float* output);

// `scratch` holds two rows of floats.
template <Isa>
void quantizeRows(const float* input, int64_t stride, int64_t count, int64_t features,
                  const RowTransform& transform, float* scratch, const QuantizedRows& output);

template <Isa>
void dequantizeRow(const uint8_t* input, int64_t features, RowParams params, float* output);

}  // namespace jitquant::kernels
