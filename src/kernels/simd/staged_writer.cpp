#include "kernels/simd/staged_writer.h"

#include "kernels/simd/epilogue.h"
#include "kernels/simd/float_math.h"

namespace jitquant::kernels::JITQUANT_SET {
namespace {

JITQUANT_INLINE F32 hardsigmoid(F32 x) {
  return atMost(atLeast(fma(x, splat(1.F / 6), splat(0.5F)), F32{}), splat(1.F));
}

// tanh(log(1 + e)) is n / (n + 2), with n = e (e + 2).
JITQUANT_INLINE F32 mish(F32 x) {
  const F32 e = exp2(atMost(x * kLog2E, splat(32.F)));
  const F32 n = e * (e + 2.F);
  return x * (n / (n + 2.F));
}

JITQUANT_INLINE F32 elu(F32 x, float alpha) {
  return x > 0.F ? x : fma(exp2(atMost(x, F32{}) * kLog2E), splat(alpha), splat(-alpha));
}

[[gnu::flatten]] void activate(Activation function, float alpha, F32* tile, int vectors) {
  const auto apply = [&](auto f) {
    for (int i = 0; i < vectors; ++i) tile[i] = f(tile[i]);
  };
  switch (function) {
    case Activation::none:
      return;
    case Activation::relu:
      return apply([](F32 x) { return atLeast(x, F32{}); });
    case Activation::gelu:
      return apply([](F32 x) { return gelu(x); });
    case Activation::geluTanh:
      return apply([](F32 x) { return geluTanh(x); });
    case Activation::silu:
      return apply([](F32 x) { return silu(x); });
    case Activation::sigmoid:
      return apply([](F32 x) { return sigmoid(x); });
    case Activation::tanh:
      return apply([](F32 x) { return tanh(x); });
    case Activation::hardsigmoid:
      return apply([](F32 x) { return hardsigmoid(x); });
    case Activation::hardswish:
      return apply([](F32 x) { return x * hardsigmoid(x); });
    case Activation::mish:
      return apply([](F32 x) { return mish(x); });
    case Activation::elu:
      return apply([alpha](F32 x) { return elu(x, alpha); });
    case Activation::leakyRelu:
      return apply([alpha](F32 x) { return x > 0.F ? x : x * alpha; });
  }
}

template <int kVectors>
void writeRows(const Epilogue& epilogue, const StagedRows target, const F32* tile, int rows) {
  const Epilogue::Activated& activated = epilogue.activated;
  const Writer writer(epilogue);
  const F32 zeroPoint = splat(activated.zeroPoint);
  F32 factors[kVectors];
  JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
    factors[v] = splat(activated.inverseScale);
    if (activated.gains) {
      factors[v] *= loadFloats(activated.gains + target.column + int64_t{v} * kLanes,
                               stepCount(target.count - v * kLanes, kLanes));
    }
  }
  const auto writeAll = [&](int count) __attribute__((always_inline)) {
    for (int64_t r = 0; r < rows; ++r) {
      F32 values[kVectors];
      JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
        values[v] = fma(tile[r * kVectors + v], factors[v], zeroPoint);
      }
      writer.write(target.index + r * target.stride, values, count);
    }
  };
  if (target.count == kVectors * kLanes) {
    writeAll(kVectors * kLanes);
  } else {
    writeAll(target.count);
  }
}

}  // namespace

void writeStaged(const Epilogue& epilogue, const StagedRows& target, F32* tile, int rows) {
  const int vectors = (target.count + kLanes - 1) / kLanes;
  activate(epilogue.activated.function, epilogue.activated.alpha, tile, rows * vectors);
  constexpr decltype(&writeRows<1>) kWriters[] = {writeRows<1>, writeRows<2>, writeRows<3>, writeRows<4>};
  kWriters[vectors - 1](epilogue, target, tile, rows);
}

}  // namespace jitquant::kernels::JITQUANT_SET
