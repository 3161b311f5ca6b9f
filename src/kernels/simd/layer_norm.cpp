#include "kernels/layer_norm.h"

#include "kernels/simd/float_math.h"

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

template <>
void layerNormRow<kIsa>(const float* input, const float* residual, const LayerNorm& norm, float* output) {
  const int64_t features = norm.features;
  const float *weight = norm.weight, *bias = norm.bias;
  const float total = sumOverRow(features, [&](int64_t i, int count) {
    F32 x = loadSome(input + i, count);
    if (residual) x += loadSome(residual + i, count);
    storeSome(output + i, x, count);
    return x;
  });
  const float mean = total / static_cast<float>(features);
  const float squares = sumOverRow(features, [&](int64_t i, int count) {
    const F32 centred = keepLanes(loadSome(output + i, count) - mean, count, 0);
    return centred * centred;
  });
  const float inverseDeviation = 1.F / __builtin_sqrtf(squares / static_cast<float>(features) + norm.epsilon);
  forEachVector(features, [&](int64_t i, int count) {
    F32 y = (loadSome(output + i, count) - mean) * inverseDeviation;
    if (weight) y *= loadSome(weight + i, count);
    if (bias) y += loadSome(bias + i, count);
    storeSome(output + i, y, count);
  });
}

}  // namespace jitquant::kernels
