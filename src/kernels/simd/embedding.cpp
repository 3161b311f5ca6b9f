#include "kernels/embedding.h"

#include "kernels/simd/float_math.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

template <>
void mergeEmbeddingRow<kIsa>(const EmbeddingRow& row, RowMerge merge, float* output) {
  const uint8_t* levels = row.levels;
  const F32 scale = splat(row.scale), offset = splat(row.offset);
  const auto mergeLevels = [&](float* target, int64_t features, auto select) {
    forEachVector(features, [&](int64_t i, int count) {
      F32 v = fma(toFloat(select(loadBytes(levels + i, count))), scale, offset);
      if (merge != RowMerge::assign) {
        const F32 old = loadSome(target + i, count);
        v = merge == RowMerge::add ? old + v : (old != old ? old : atLeast(v, old));
      }
      storeSome(target + i, v, count);
    });
  };
  if (row.bits == 8) return mergeLevels(output, row.features, [](I32 bytes) { return bytes; });
  const int64_t half = (row.features + 1) / 2;
  mergeLevels(output, half, [](I32 bytes) { return bytes & 15; });
  mergeLevels(output + half, row.features - half, [](I32 bytes) { return bytes >> 4; });
}

}  // namespace jitquant::kernels
