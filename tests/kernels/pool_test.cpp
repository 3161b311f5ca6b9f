#include "kernels/pool.h"

#include <numeric>
#include <vector>

#include "kernels/epilogue_tester.h"
#include "kernels/isa_test.h"

namespace jitquant::kernels {
namespace {

// Two images of 3 by 4, pooled to 2 by 2 with windows of unequal sizes.
struct Images {
  static constexpr PoolWindow kDepth[] = {{0, 1, 1}};
  static constexpr PoolWindow kHeight[] = {{0, 2, 3}, {2, 1, 1}};
  static constexpr PoolWindow kWidth[] = {{0, 3, 3}, {2, 2, 2}};
  static constexpr int kPixels = 8;

  Images(int channels, std::mt19937& random)
      : input(2 * 3 * 4 * channels, random, 0, 255),
        args{input.data(), channels, {{1, 1, 1, kDepth}, {3, 2, 1, kHeight}, {4, 2, 1, kWidth}}, 0, kPixels} {
  }

  std::vector<int> window(int64_t index) const {
    const int64_t pixel = index / args.channels;
    const PoolWindow h = kHeight[pixel / 2 % 2], w = kWidth[pixel % 2];
    std::vector<int> values;
    for (int64_t i = 0; i < h.count * w.count; ++i) {
      const int64_t source = (pixel / 4 * 3 + h.first + i / w.count) * 4 + w.first + i % w.count;
      values.push_back(input[source * args.channels + index % args.channels]);
    }
    return values;
  }

  GuardedBuffer<uint8_t> input;
  PoolArgs args;
};

}  // namespace

JITQUANT_ISA_SUITE(Pool);

TEST_P(Pool, MaximumCoversEveryChannelTail) {
  std::mt19937 random;
  for (int channels = 1; channels <= 130; ++channels) {
    const Images images(channels, random);
    const GuardedBuffer<uint8_t> output(Images::kPixels * channels);
    JITQUANT_DISPATCH(isa(), maxPool)(images.args, output.data());
    for (int i = 0; i < std::ssize(output); ++i) ASSERT_EQ(output[i], std::ranges::max(images.window(i)));
  }
}

TEST_P(Pool, AverageCoversEveryChannelTail) {
  std::mt19937 random;
  for (int channels = 1; channels <= 130; ++channels) {
    for (const Output output : {Output::bytes, Output::floats}) {
      const Images images(channels, random);
      const EpilogueTester epilogue(output, Images::kPixels * channels, random);
      JITQUANT_DISPATCH(isa(), averagePool)(images.args, 1.3F, 120, epilogue);
      for (int i = 0; i < Images::kPixels * channels; ++i) {
        const std::vector<int> values = images.window(i);
        const auto sum =
            static_cast<float>(std::reduce(values.begin(), values.end()) - 120 * std::ssize(values));
        const auto divisor = static_cast<float>(Images::kHeight[i / channels / 2 % 2].divisor *
                                                Images::kWidth[i / channels % 2].divisor);
        ASSERT_TRUE(epilogue.holds(i, std::fma(sum, 1.3F / divisor, epilogue.zeroPoint)));
      }
    }
  }
}

TEST_P(Pool, AverageCoversLongRowsOfFewChannels) {
  std::mt19937 random;
  constexpr PoolWindow kOne[] = {{0, 1, 1}}, kHeight[] = {{0, 2, 2}};
  for (int channels = 1; channels <= 17; ++channels) {
    for (const int width : {64, 131}) {
      const PoolWindow row[] = {{0, width, width}};
      const GuardedBuffer<uint8_t> input(2 * width * channels, random, 0, 255);
      const EpilogueTester epilogue(Output::floats, channels, random);
      const PoolArgs args{
          input.data(), channels, {{1, 1, 1, kOne}, {2, 1, 1, kHeight}, {width, 1, 1, row}}, 0, 1};
      JITQUANT_DISPATCH(isa(), averagePool)(args, 1.3F, 120, epilogue);
      for (int channel = 0; channel < channels; ++channel) {
        float sum = 0;
        for (int pixel = 0; pixel < 2 * width; ++pixel) sum += input[pixel * channels + channel] - 120;
        ASSERT_TRUE(epilogue.holds(channel, std::fma(sum, 1.3F / (2 * width), epilogue.zeroPoint)));
      }
    }
  }
}

}  // namespace jitquant::kernels
