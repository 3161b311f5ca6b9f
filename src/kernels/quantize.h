// Conversions between floats and bytes: q = clamp(round(x * (1 / scale)) + zero point), ties to even.
#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

// Element i uses scales[i] and zeroPoints[i] if perElement, and otherwise the first of each.
struct Quantization {
  const float* scales = nullptr;
  const int32_t* zeroPoints = nullptr;
  bool perElement = false;
  bool isSigned = false;  // the bytes are int8
};

// Returns false if it met a NaN or an infinity.
template <Isa>
bool quantize(const float* input, const Quantization& quantization, uint8_t* output, int64_t count);

// Quantizes `count` pixels from up to kMaxPlanes planes, per tensor and to uint8, into
// channels-last order. Returns as quantize does.
inline constexpr int kMaxPlanes = 4;
template <Isa>
bool quantizePlanes(const float* input, int planes, int64_t planeStride, const Quantization& quantization,
                    uint8_t* output, int64_t count);

template <Isa>
void dequantize(const uint8_t* input, const Quantization& quantization, float* output, int64_t count);

template <Isa>
bool allFinite(const float* input, int64_t count);

}  // namespace jitquant::kernels
