#include "kernels/linear_fp16.h"

#include "kernels/float_test.h"

namespace jitquant::kernels {
namespace {

double halfValue(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double magnitude = exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
  return bits >> 15 ? -magnitude : magnitude;
}

}  // namespace

JITQUANT_ISA_SUITE(LinearFp16);

TEST_P(LinearFp16, MatchesExactArithmeticAndWritesOnlyItsBlock) {
  const int64_t width = JITQUANT_DISPATCH(isa(), fp16Tile)().columns, depth = 19, stride = 7 * width;
  std::mt19937 random(0);
  std::vector<uint16_t> panels(stride * depth);
  for (uint16_t& bits : panels) bits = random() & 0xbbff;  // below 1 in magnitude, subnormals included
  const auto bias = normalFloats(stride, 1);
  for (int64_t rows = 1; rows <= 15; ++rows) {
    for (int64_t end = width + 1; end <= stride; end += 7) {
      const auto input = normalFloats(rows * depth, 2), residual = normalFloats(rows * stride, 3);
      std::vector<float> output(rows * stride, -7);
      JITQUANT_DISPATCH(isa(), linearFp16)(input.data(), depth, {panels.data(), bias.data(), depth},
                                           {output.data(), stride, Activation::relu, residual.data()},
                                           {1, rows, width, end});
      for (int64_t i = 0; i < rows * stride; ++i) {
        const int64_t r = i / stride, c = i % stride;
        double sum = bias[c];
        for (int64_t k = 0; k < depth; ++k)
          sum += input[r * depth + k] * halfValue(panels[(c / width * depth + k) * width + c % width]);
        ASSERT_NEAR(output[i], r >= 1 && c >= width && c < end ? std::max(sum, 0.0) + residual[i] : -7, 1e-5);
      }
    }
  }
}

TEST_P(LinearFp16, ActivationsAreAccurateOverTheWholeRange) {
  const int64_t width = JITQUANT_DISPATCH(isa(), fp16Tile)().columns;
  const std::vector<uint16_t> ones(width, 0x3c00);
  const std::vector<float> bias(width);
  std::vector<float> input{-3e38F, -1e10F, -200, 200, 1e10F, 3e38F};
  for (int i = -12000; i <= 12000; ++i) input.push_back(i * 1e-3F);
  input.push_back(NAN);
  const int64_t rows = input.size();
  std::vector<float> output(rows);
  for (const auto activation : {Activation::relu, Activation::gelu, Activation::geluTanh, Activation::silu}) {
    JITQUANT_DISPATCH(isa(), linearFp16)(input.data(), 1, {ones.data(), bias.data(), 1},
                                         {output.data(), 1, activation}, {0, rows, 0, 1});
    for (int64_t i = 0; i < rows - 1; ++i) {
      const double expected = exactActivation(activation, input[i]);
      ASSERT_NEAR(output[i], expected, 1e-6 * std::max(1.0, std::abs(expected))) << "at " << input[i];
    }
    EXPECT_TRUE(std::isnan(output.back()));
  }
}

}  // namespace jitquant::kernels
