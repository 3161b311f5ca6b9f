#include "kernels/affine.h"

#include <numeric>

#include "kernels/epilogue_tester.h"
#include "kernels/isa_test.h"
#include "kernels/prelu.h"
#include "kernels/table.h"
#include "kernels/upsample.h"

namespace jitquant::kernels {
namespace {

// Random values in either form.
class Reals {
 public:
  Reals(int64_t count, bool areBytes, std::mt19937& random)
      : bytes_(count, random, 0, 255), floats_(count, random, -99, 99, 0.25F), areBytes_(areBytes) {}

  RealValues values() const {
    return areBytes_ ? RealValues{nullptr, bytes_.data(), 0.125F, 140} : RealValues{floats_.data()};
  }
  float operator[](int64_t i) const {
    return areBytes_ ? static_cast<float>(bytes_[i] - 140) * 0.125F : floats_[i];
  }

 private:
  GuardedBuffer<uint8_t> bytes_;
  GuardedBuffer<float> floats_;
  bool areBytes_;
};

std::vector<int> lengths() {
  std::vector<int> counts(140);
  std::iota(counts.begin(), counts.end(), 1);
  counts.push_back(4200);
  return counts;
}

}  // namespace

JITQUANT_ISA_SUITE(Affine);

TEST_P(Affine, CoversEveryLengthAndForm) {
  std::mt19937 random;
  for (const int count : lengths()) {
    for (const int form : {0, 1, 2, 3}) {
      const Reals input(count, form & 1, random), factors(count, form & 2, random);
      const GuardedBuffer<float> offsets(count, random, -9, 9);
      const EpilogueTester epilogue(count % 2 ? Output::bytes : Output::floats, count + 1, random);
      ASSERT_TRUE(JITQUANT_DISPATCH(isa(), affine)(input.values(), factors.values(), offsets.data(), count,
                                                   epilogue, 1));
      ASSERT_TRUE(epilogue.isUntouched(0));
      for (int i = 0; i < count; ++i) {
        const float real = std::fma(input[i], factors[i], offsets[i]);
        ASSERT_TRUE(epilogue.holds(i + 1, std::fma(real, epilogue.inverseScale, epilogue.zeroPoint)));
      }
    }
  }
}

TEST_P(Affine, NoticesAValueThatIsNotFinite) {
  std::mt19937 random;
  for (const int count : lengths()) {
    const GuardedBuffer<float> input(count, random, 1, 9);
    input[count / 2] = count % 2 ? -NAN : INFINITY;
    const EpilogueTester epilogue(Output::floats, count, random);
    ASSERT_FALSE(
        JITQUANT_DISPATCH(isa(), affine)({input.data()}, {input.data()}, nullptr, count, epilogue, 0));
  }
}

TEST_P(Affine, SumsEachChannel) {
  std::mt19937 random;
  for (const int channels : lengths()) {
    const int pixels = 1 + channels % 7;
    const Reals input(pixels * channels, channels % 3 == 0, random);
    const GuardedBuffer<float> first(channels), sums(channels), squares(channels);
    JITQUANT_DISPATCH(isa(), sumChannels)(input.values(), pixels, channels,
                                          {first.data(), sums.data(), squares.data()});
    for (int c = 0; c < channels; ++c) {
      float sum = 0, square = 0;
      for (int i = c; i < pixels * channels; i += channels) {
        sum += input[i] - input[c];
        square += (input[i] - input[c]) * (input[i] - input[c]);
      }
      ASSERT_EQ(std::tuple(first[c], sums[c], squares[c]), std::tuple(input[c], sum, square));
    }
  }
}

JITQUANT_ISA_SUITE(Prelu);

TEST_P(Prelu, CoversEveryLengthAndForm) {
  std::mt19937 random;
  for (const int count : lengths()) {
    const Reals input(count, count % 3 == 0, random);
    const GuardedBuffer<float> slopes(count, random, -9, 9, 0.125F);
    const EpilogueTester epilogue(count % 2 ? Output::bytes : Output::floats, count + 1, random);
    ASSERT_TRUE(JITQUANT_DISPATCH(isa(), prelu)(input.values(), slopes.data(), count, epilogue, 1));
    ASSERT_TRUE(epilogue.isUntouched(0));
    for (int i = 0; i < count; ++i) {
      const float real = input[i] > 0 ? input[i] : input[i] * slopes[i];
      ASSERT_TRUE(epilogue.holds(i + 1, std::fma(real, epilogue.inverseScale, epilogue.zeroPoint)));
    }
  }
}

JITQUANT_ISA_SUITE(Table);

TEST_P(Table, CoversEveryLength) {
  std::mt19937 random;
  const GuardedBuffer<uint8_t> table(kTableSize, random, 0, 255);
  for (const int count : lengths()) {
    const GuardedBuffer<uint8_t> input(count, random, 0, 255), output(count);
    JITQUANT_DISPATCH(isa(), applyTable)(input.data(), table.data(), output.data(), count);
    for (int i = 0; i < count; ++i) ASSERT_EQ(output[i], table[input[i]]);
  }
}

JITQUANT_ISA_SUITE(Upsample);

TEST_P(Upsample, CoversEveryChannelCount) {
  std::mt19937 random;
  const Blend blends[] = {{0, 1, 0.25F}, {1, 1, 0.5F}, {0, 1, 0.75F}};
  for (const int channels : lengths()) {
    const GuardedBuffer<uint8_t> image(4 * channels, random, 0, 255);
    const GuardedBuffer<float> scratch(2 * channels);
    const EpilogueTester epilogue(channels % 3 ? Output::bytes : Output::floats, 3 * channels, random);
    JITQUANT_DISPATCH(isa(), interpolateRow)(
        {image.data(), 2, channels, blends[0], blends, 3, 0.9F, 140, scratch.data()}, epilogue, 0);
    for (int i = 0; i < 3 * channels; ++i) {
      const auto column = [&](int64_t x) {
        return std::lerp(image[x * channels + i % channels], image[(2 + x) * channels + i % channels],
                         0.25F) -
               140;
      };
      const Blend blend = blends[i / channels];
      const auto level = static_cast<float>(std::lerp(column(blend.from), column(blend.to), blend.weight));
      ASSERT_TRUE(epilogue.holds(i, std::fma(level, 0.9F, epilogue.zeroPoint)));
    }
  }
}

}  // namespace jitquant::kernels
