#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

// A feature stands for scale * level + offset. With 4 bits, byte i holds feature i in its low half
// and feature i + ceil(features / 2) in its high half, so that unpacking needs no shuffle.
struct EmbeddingRow {
  const uint8_t* levels;
  float scale, offset;
  int64_t features;
  int bits;
};

enum class RowMerge : uint8_t { assign, add, max };

// Dequantizes a row, and merges it into `output`.
template <Isa>
void mergeEmbeddingRow(const EmbeddingRow& row, RowMerge merge, float* output);

}  // namespace jitquant::kernels
