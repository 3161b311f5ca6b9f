#include "kernels/recurrent.h"

#include "kernels/simd/float_math.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

JITQUANT_INLINE F32 loadGate(const CellStep& step, int gate, int64_t unit, int count) {
  const int64_t i = gate * step.units + unit;
  return loadSome(step.fromInput + i, count) + loadSome(step.fromHidden + i, count);
}

}  // namespace

// Two loops, because one would be a chain too long for the CPU to overlap its iterations.
template <>
void lstmStep<kIsa>(const CellStep& step) {
  const CellStep s = step;
  forEachVector(s.units, [&](int64_t i, int count) {
    const F32 added = gatedTanh(loadGate(s, 0, i, count), loadGate(s, 2, i, count));
    storeSome(s.state + i, fma(sigmoid(loadGate(s, 1, i, count)), loadSome(s.state + i, count), added),
              count);
  });
  forEachVector(s.units, [&](int64_t i, int count) {
    storeSome(s.hidden + i, gatedTanh(loadGate(s, 3, i, count), loadSome(s.state + i, count)), count);
  });
}

template <>
void gruStep<kIsa>(const CellStep& step) {
  const CellStep s = step;
  forEachVector(s.units, [&](int64_t i, int count) {
    const F32 reset = sigmoid(loadGate(s, 0, i, count)), update = sigmoid(loadGate(s, 1, i, count));
    const int64_t third = 2 * s.units + i;
    const F32 candidate =
        tanh(fma(reset, loadSome(s.fromHidden + third, count), loadSome(s.fromInput + third, count)));
    const F32 hidden = fma(update, loadSome(s.state + i, count) - candidate, candidate);
    storeSome(s.state + i, hidden, count);
    storeSome(s.hidden + i, hidden, count);
  });
}

}  // namespace jitquant::kernels
