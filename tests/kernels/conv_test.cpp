#include "kernels/conv_tester.h"
#include "kernels/isa_test.h"

namespace jitquant::kernels {

JITQUANT_ISA_SUITE(Conv);

TEST_P(Conv, CoversEveryTileShape) {
  for (int pixels = 1; pixels <= 17; ++pixels) {
    for (int outputs = 4; outputs <= 80; outputs += 4)
      ConvTester{.width = pixels, .outputs = outputs}.testDense(isa());
  }
}

TEST_P(Conv, CoversEveryColumnTail) {
  for (int outputs = 1; outputs <= 130; ++outputs)
    ConvTester{.width = 15, .outputs = outputs}.testDense(isa());
}

TEST_P(Conv, CoversEveryDepthTailAndZeroPoint) {
  for (int inputs = 1; inputs <= 70; ++inputs) {
    for (const int zeroPoint : {0, 77, 255}) {
      ConvTester{.width = 7, .inputs = inputs, .inputZeroPoint = zeroPoint, .asymmetric = inputs % 3 == 0}
          .testDense(isa());
    }
  }
}

TEST_P(Conv, WalksWindowsAcrossRowsImagesAndBlocks) {
  for (const int kernel : {1, 2, 3, 7}) {
    for (const int stride : {1, 2, 3}) {
      ConvTester{.batch = 3,
                 .height = 9,
                 .width = 11,
                 .inputs = 3,
                 .outputs = 20,
                 .kernel = kernel,
                 .stride = stride}
          .testDense(isa());
    }
  }
}

TEST_P(Conv, GivesTheSameSumsWhereItMaySkipRowsOfZeros) {
  for (const int kernel : {3, 5}) {
    for (const int width : {1, 4, 13}) {
      ConvTester{.batch = 2,
                 .height = 4,
                 .width = width,
                 .inputs = 7,
                 .outputs = 20,
                 .kernel = kernel,
                 .inputZeroPoint = 0,
                 .zeroRows = kernel / 2}
          .testDense(isa());
    }
  }
}

TEST_P(Conv, GivesExactSumsOfSmallWeightsInSegmentsOfAnyLength) {
  for (const int greatest : {16, 32, 64}) {
    for (int inputs = 1; inputs <= 12; ++inputs) {
      ConvTester{.height = 3,
                 .width = inputs,
                 .inputs = inputs,
                 .outputs = 5 * inputs,
                 .kernel = 3,
                 .inputZeroPoint = inputs % 2 * 77,
                 .asymmetric = inputs % 4 == 1,
                 .greatestWeight = greatest,
                 .zeroRows = 1 - inputs % 2}
          .testDense(isa());
    }
  }
}

TEST_P(Conv, PairsStepsExactlyWhetherNoneFewOrManyLevelsHaveEightBits) {
  for (const int greatestLevel : {127, 128, 255}) {
    for (const int kernel : {1, 3}) {
      const ConvTester tester{.height = 3,
                              .width = 5,
                              .inputs = kernel == 1 ? 200 : 23,
                              .outputs = 83,
                              .kernel = kernel,
                              .inputZeroPoint = 0,
                              .greatestWeight = 64,
                              .greatestLevel = greatestLevel,
                              .zeroRows = kernel / 2};
      EXPECT_EQ(tester.testDense(isa()), std::string(isaName(isa())) == "avx512_vnni");
    }
  }
}

TEST_P(Conv, WritesOnlyThePartItIsAsked) {
  for (const int outputs : {32, 48, 100}) {
    ConvTester{.batch = 2,
               .height = 3,
               .width = 5,
               .outputs = outputs,
               .kernel = 3,
               .skippedPixels = 17,
               .skippedColumns = 16}
        .testDense(isa());
  }
}

// AVX2 and AMX copy the depth in stretches, and AMX reads evenly spaced rows in place.
TEST_P(Conv, CoversDeepRowsInBands) {
  for (const int inputs : {64, 100, 515, 1090}) {
    for (const int kernel : {1, 2}) {
      for (const int outputs : {20, 112}) {
        ConvTester{.height = 2,
                   .width = 19,
                   .inputs = inputs,
                   .outputs = outputs,
                   .kernel = kernel,
                   .asymmetric = inputs == 100}
            .testDense(isa());
      }
    }
  }
}

TEST_P(Conv, SumsLongReductionsInPieces) {
  for (const bool asymmetric : {false, true}) {
    ConvTester{
        .width = 2, .inputs = 4501, .outputs = 19, .kernel = 2, .asymmetric = asymmetric, .inPieces = true}
        .testDense(isa());
  }
}

TEST_P(Conv, DepthwiseCoversEveryChannelTail) {
  for (int channels = 1; channels <= 130; ++channels) {
    ConvTester{.width = 3, .outputs = channels, .kernel = 3, .asymmetric = channels % 3 == 0}.testDepthwise(
        isa());
  }
}

TEST_P(Conv, DepthwiseTakesAnyWindow) {
  for (int kernel = 1; kernel <= 7; ++kernel) {
    for (const int stride : {1, 2}) {
      ConvTester{.batch = 2,
                 .height = 6,
                 .width = 7,
                 .outputs = 70,
                 .kernel = kernel,
                 .stride = stride,
                 .skippedPixels = 9}
          .testDepthwise(isa());
    }
  }
}

TEST_P(Conv, SlidingDepthwiseCoversEveryChannelTailStrideAndPadding) {
  for (int channels = 1; channels <= 130; ++channels) {
    for (const int stride : {1, 2}) {
      ConvTester{.batch = 2,
                 .height = 3 + channels % 4,
                 .width = 3 + channels % 5,
                 .outputs = channels,
                 .kernel = 3,
                 .stride = stride,
                 .padding = channels % 3,
                 .skippedPixels = channels % 2}
          .testSliding(isa());
    }
  }
}

TEST_P(Conv, SlidingDepthwiseTakesLargerWindows) {
  for (const int channels : {1, 7, 32, 47, 64, 72, 130}) {
    for (const auto& [kernel, stride] : {std::pair{5, 1}, {5, 2}, {7, 1}, {7, 2}, {9, 1}, {9, 2}}) {
      ConvTester{.batch = 2,
                 .height = 3 + channels % 9,
                 .width = 3 + channels % 5,
                 .outputs = channels,
                 .kernel = kernel,
                 .stride = stride,
                 .padding = channels % 4,
                 .skippedPixels = channels % 2}
          .testSliding(isa());
    }
  }
}

TEST_P(Conv, SlidingDepthwiseCoversEveryWidthOfStripAndDilation) {
  for (int width = 1; width <= 31; ++width) {
    for (const int kernel : {3, 5, 7}) {
      const int dilation = 1 + width / 2 % 3;
      ConvTester{.height = 1 + width % 11,
                 .width = width,
                 .outputs = 21,
                 .kernel = kernel,
                 .stride = 1 + (width + kernel / 2) % 2,
                 .padding = kernel / 2 * dilation,
                 .dilation = dilation}
          .testSliding(isa());
    }
  }
}

TEST_P(Conv, DepthwisePutsPixelsOfFewChannelsSideBySide) {
  for (const int channels : {1, 2, 3, 5, 8, 13, 16, 32}) {
    for (const int width : {1, 9, 70}) {
      ConvTester{.batch = 2,
                 .height = 2,
                 .width = width,
                 .outputs = channels,
                 .kernel = 1 + channels % 5,
                 .asymmetric = width == 9,
                 .skippedPixels = channels % 4}
          .testDepthwise(isa());
    }
  }
}

TEST_P(Conv, NarrowGroupsCoverEveryTailOfChannelsAndPixels) {
  for (const int width : {4, 8, 16}) {
    for (int groups = 1; groups <= 18; ++groups) {
      ConvTester{.height = 2,
                 .width = groups == 5 ? 41 : 1 + groups % 4,
                 .inputs = width,
                 .outputs = int64_t{groups} * width,
                 .kernel = 1 + groups % 3,
                 .stride = 1 + groups % 2,
                 .skippedPixels = groups / 2 % 2}
          .testNarrowGroups(isa());
    }
  }
}

TEST_P(Conv, SlidingDepthwiseWorksInBands) {
  ConvTester{.batch = 2, .height = 37, .width = 40, .outputs = 96, .kernel = 3, .padding = 1}.testSliding(
      isa());
}

TEST_P(Conv, RepeatsBytes) {
  std::mt19937 random;
  for (int times = 1; times <= kMaxRepeats; ++times) {
    const GuardedBuffer<uint8_t> input(30 + times, random, 0, 255), output(std::ssize(input) * times);
    JITQUANT_DISPATCH(isa(), repeatBytes)(input.data(), times, output.data(), std::ssize(input));
    for (size_t i = 0; i < output.size(); ++i) ASSERT_EQ(output[i], input[i / times]);
  }
}

}  // namespace jitquant::kernels
