#include "kernels/layer_norm.h"

#include "kernels/simd/float_math.h"
#include "kernels/simd/prefetch.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

// The sum of term(offset, count) over a row, in four chains that run side by side.
template <class Term>
[[gnu::flatten]] JITQUANT_INLINE float sumOverRow(int64_t features, Term term) {
  constexpr int64_t kChains = 4;
  F32 sums[kChains] = {};
  int64_t done = 0;
  for (; done + kChains * kLanes <= features; done += kChains * kLanes) {
    JITQUANT_UNROLL for (int64_t v = 0; v < kChains; ++v) sums[v] += term(done + v * kLanes, kLanes);
  }
  forEachVector(features - done, [&](int64_t i, int count) { sums[0] += term(done + i, count); });
  return sumOfLanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

}  // namespace

// Each step goes over all rows, so that no row waits for its own mean or deviation.
template <>
void layerNormRows<kIsa>(const NormRow* rows, int count, const LayerNorm& norm, float* output) {
  const int64_t features = norm.features, rowBytes = features * int64_t{sizeof(float)};
  const float *weight = norm.weight, *bias = norm.bias;
  float means[kMostNormRows], inverseDeviations[kMostNormRows];
  for (int r = 0; r < count; ++r) {
    const float *input = rows[r].input, *residual = rows[r].residual;
    float* target = output + r * features;
    const float total = sumOverRow(features, [&](int64_t i, int lanes) {
      F32 x = loadSome(input + i, lanes);
      if (residual) x += loadSome(residual + i, lanes);
      storeSome(target + i, x, lanes);
      return x;
    });
    means[r] = total / static_cast<float>(features);
  }
  for (int r = 0; r < count; ++r) {
    // The next call's rows are most often the ones after these.
    prefetchBytes(rows[r].input, count * rowBytes, rowBytes);
    const float squares = sumOverRow(features, [&, mean = means[r]](int64_t i, int lanes) {
      const F32 centred = keepLanes(loadSome(output + r * features + i, lanes) - mean, lanes, 0);
      return centred * centred;
    });
    inverseDeviations[r] = 1.F / __builtin_sqrtf(squares / static_cast<float>(features) + norm.epsilon);
  }
  for (int r = 0; r < count; ++r) {
    float* target = output + r * features;
    prefetchBytes(target, count * rowBytes, rowBytes);
    forEachVector(features, [&, mean = means[r], factor = inverseDeviations[r]](int64_t i, int lanes) {
      F32 y = (loadSome(target + i, lanes) - mean) * factor;
      if (weight) y *= loadSome(weight + i, lanes);
      if (bias) y += loadSome(bias + i, lanes);
      storeSome(target + i, y, lanes);
    });
  }
}

}  // namespace jitquant::kernels
