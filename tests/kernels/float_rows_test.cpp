#include <bit>

#include "kernels/embedding.h"
#include "kernels/float_test.h"
#include "kernels/layer_norm.h"
#include "kernels/quantize_rows.h"
#include "kernels/recurrent.h"

namespace jitquant::kernels {
namespace {

constexpr int64_t kLongest = 200;

double exactRotation(const std::vector<float>& row, size_t i) {
  const size_t first = i / 64 * 64;
  if (first + 64 > row.size()) return row[i];
  double sum = 0;
  for (size_t j = 0; j < 64; ++j) sum += std::popcount(i & j) % 2 ? -row[first + j] : row[first + j];
  return sum / 8;
}

}  // namespace

JITQUANT_ISA_SUITE(FloatRows);

TEST_P(FloatRows, RotationIsTheHadamardTransformOfEachBlock) {
  for (int64_t n = 0; n < kLongest; ++n) {
    const auto input = normalFloats(n, n);
    std::vector<float> output(n);
    JITQUANT_DISPATCH(isa(), rotateRow)(input.data(), n, output.data());
    for (int64_t i = 0; i < n; ++i) ASSERT_NEAR(output[i], exactRotation(input, i), 2e-6);
  }
}

TEST_P(FloatRows, QuantizationErrsByAtMostHalfAStep) {
  for (int64_t n = 1; n < kLongest; ++n) {
    const auto input = normalFloats(n, 1), shift = normalFloats(n, 2), gain = normalFloats(n, 3);
    std::vector<float> moved(n), scratch(2 * n), restored(n);
    std::vector<uint8_t> levels(n);
    RowParams params{};
    JITQUANT_DISPATCH(isa(), quantizeRows)(input.data(), n, 1, n, {shift.data(), gain.data(), true},
                                           scratch.data(), {levels.data(), n, &params});
    JITQUANT_DISPATCH(isa(), dequantizeRow)(levels.data(), n, params, restored.data());
    for (int64_t i = 0; i < n; ++i) moved[i] = (input[i] - shift[i]) * gain[i];
    double low = 0, high = 0;
    for (int64_t i = 0; i < n; ++i) {
      const double exact = exactRotation(moved, i);
      ASSERT_NEAR(restored[i], exact, params.scale * 0.501);
      low = std::min(low, exact), high = std::max(high, exact);
    }
    ASSERT_NEAR(params.scale, (high - low) / 255, 1e-7);
  }
}

TEST_P(FloatRows, QuantizationMarksRowsThatAreNotFinite) {
  constexpr int64_t n = 211;
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (int64_t i = 0; i < n; ++i) {
      std::vector<float> input = normalFloats(n, 1), scratch(2 * n);
      std::vector<uint8_t> levels(n);
      input[i] = bad;
      for (const bool rotate : {false, true}) {
        RowParams params{};
        JITQUANT_DISPATCH(isa(), quantizeRows)(input.data(), n, 1, n, {.rotate = rotate}, scratch.data(),
                                               {levels.data(), n, &params});
        ASSERT_TRUE(std::isnan(params.scale));
      }
    }
  }
}

TEST_P(FloatRows, QuantizationMarksRowsWhoseRotationOverflows) {
  for (size_t overflowing = 0; overflowing < 64; ++overflowing) {
    std::vector<float> input(64), scratch(128);
    for (size_t i = 0; i < 64; ++i) input[i] = std::popcount(overflowing & i) % 2 ? -5e37F : 5e37F;
    std::vector<uint8_t> levels(64);
    RowParams params{};
    JITQUANT_DISPATCH(isa(), quantizeRows)(input.data(), 64, 1, 64, {.rotate = true}, scratch.data(),
                                           {levels.data(), 64, &params});
    ASSERT_TRUE(std::isnan(params.scale));
  }
}

TEST_P(FloatRows, LayerNormMatchesExactArithmetic) {
  for (int64_t n = 1; n < kLongest; ++n) {
    const int count = 1 + n % kMostNormRows;
    const auto inputs = normalFloats(count * n, 1), residual = normalFloats(n, 2);
    const auto weight = normalFloats(n, 3), bias = normalFloats(n, 4);
    std::vector<NormRow> rows;
    for (int r = 0; r < count; ++r) rows.push_back({inputs.data() + r * n, residual.data()});
    std::vector<float> outputs(count * n);
    JITQUANT_DISPATCH(isa(), layerNormRows)(rows.data(), count, {n, weight.data(), bias.data(), 0.1F},
                                            outputs.data());
    for (int r = 0; r < count; ++r) {
      const float *x = rows[r].input, *y = outputs.data() + r * n;
      double mean = 0, variance = 0;
      for (int64_t i = 0; i < n; ++i) mean += (x[i] + residual[i]) / n;
      for (int64_t i = 0; i < n; ++i) variance += std::pow(x[i] + residual[i] - mean, 2) / n;
      for (int64_t i = 0; i < n; ++i)
        ASSERT_NEAR(y[i], (x[i] + residual[i] - mean) / std::sqrt(variance + 0.1) * weight[i] + bias[i],
                    1e-5);
    }
  }
}

TEST_P(FloatRows, RecurrentStepsMatchExactArithmetic) {
  for (int64_t n = 1; n < 70; ++n) {
    const float deviation = n % 3 ? 2 : 50;
    const auto x = normalFloats(4 * n, n, deviation), h = normalFloats(4 * n, 1), old = normalFloats(n, 2);
    std::vector<float> cell = old, state = old, lstm(n), gru(n);
    JITQUANT_DISPATCH(isa(), lstmStep)({x.data(), h.data(), cell.data(), lstm.data(), n});
    JITQUANT_DISPATCH(isa(), gruStep)({x.data(), h.data(), state.data(), gru.data(), n});
    for (int64_t i = 0; i < n; ++i) {
      const auto gate = [&](int g) { return exactSigmoid(x[g * n + i] + h[g * n + i]); };
      const double c = gate(1) * old[i] + gate(0) * std::tanh(x[2 * n + i] + h[2 * n + i]);
      ASSERT_NEAR(cell[i], c, 1e-6);
      ASSERT_NEAR(lstm[i], gate(3) * std::tanh(c), 1e-6);
      ASSERT_NEAR(gru[i], std::lerp(std::tanh(x[2 * n + i] + gate(0) * h[2 * n + i]), old[i], gate(1)), 1e-6);
      ASSERT_EQ(state[i], gru[i]);
    }
  }
}

TEST_P(FloatRows, EmbeddingRowsAreDequantizedAndMerged) {
  std::mt19937 random(0);
  for (const int bits : {4, 8}) {
    for (int64_t n = 1; n < 70; ++n) {
      std::vector<uint8_t> levels((n * bits + 7) / 8);
      for (uint8_t& byte : levels) byte = random();
      const auto old = normalFloats(n, 1);
      std::vector<float> assigned = old, added = old, largest = old;
      const EmbeddingRow row{levels.data(), 0.25F, -2, n, bits};
      const auto merge = JITQUANT_DISPATCH(isa(), mergeEmbeddingRow);
      merge(row, RowMerge::assign, assigned.data());
      merge(row, RowMerge::add, added.data());
      merge(row, RowMerge::max, largest.data());
      for (int64_t i = 0, bytes = levels.size(); i < n; ++i) {
        const float value = (levels[i % bytes] >> (i / bytes * 4) & ((1 << bits) - 1)) * 0.25F - 2;
        ASSERT_EQ(assigned[i], value);
        ASSERT_EQ(added[i], old[i] + value);
        ASSERT_EQ(largest[i], std::max(old[i], value));
      }
    }
  }
}

}  // namespace jitquant::kernels
