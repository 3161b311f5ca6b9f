#include "kernels/conv_tester.h"

#include <algorithm>
#include <functional>

#include "kernels/checked_tile.h"
#include "kernels/narrow_groups.h"
#include "kernels/paired_steps.h"

namespace jitquant::kernels {
namespace {

// Random operands of one layer, and its exact sums.
class Layer {
 public:
  // `slack` is how far the kernel may read past the input. Without groups, `groupChannels` is 0.
  Layer(const ConvTester& shape, int64_t groupChannels, int64_t slack)
      : shape_(shape),
        groupChannels_(groupChannels),
        channels_(groupChannels > 0 ? shape.outputs : shape.inputs),
        length_((groupChannels > 0 ? groupChannels : shape.inputs) * shape.kernel * shape.kernel),
        input_(shape.batch * inputSize(shape.height) * rowBytes() + slack, random_, 0, shape.greatestLevel),
        weights_(shape.outputs * length_, random_, -shape.greatestWeight,
                 std::min(shape.greatestWeight, 127)),
        scales_(paddedColumns(), random_, 50, 150, 1e-4F / std::sqrt(static_cast<float>(length_))),
        bias_(paddedColumns(), random_, -99, 99, 0.21F),
        zeroPoints_(paddedColumns(), random_, shape.asymmetric ? -128 : 0, shape.asymmetric ? 127 : 0),
        sums_(paddedColumns()) {
    for (int64_t c = 0; c < shape.outputs; ++c)
      sums_[c] = summarizeColumn(column(c), length_, zeroPoint(c)).sum;
    for (int64_t row = 0; row < shape.batch * inputSize(shape.height); ++row) {
      if (isZeroRow(row % inputSize(shape.height))) std::fill_n(&input_[row * rowBytes()], rowBytes(), 0);
    }
  }

  bool isZeroRow(int64_t y) const {
    return y < shape_.zeroRows || y >= inputSize(shape_.height) - shape_.zeroRows;
  }

  int64_t inputSize(int64_t output) const {
    return (output - 1) * shape_.stride + (shape_.kernel - 1) * shape_.dilation + 1 - 2 * shape_.padding;
  }
  const int8_t* column(int64_t c) const { return &weights_[c * length_]; }
  int8_t zeroPoint(int64_t c) const { return static_cast<int8_t>(zeroPoints_[c]); }
  ColumnParameters parameters() const {
    return {scales_.data(), bias_.data(), sums_.data(), shape_.asymmetric ? zeroPoints_.data() : nullptr};
  }

  // Calls `run` for each kind of output, and checks what it wrote from `firstPixel` on.
  void check(int64_t tapsPerSegment, int64_t firstPixel, const std::function<void(const ConvArgs&)>& run) {
    std::vector<int64_t> offsets;
    for (int64_t tap = 0; tap < shape_.kernel * shape_.kernel; tap += tapsPerSegment) {
      offsets.push_back(tap / shape_.kernel * rowBytes() + tap % shape_.kernel * channels_);
    }
    const WindowGrid grid{{1, shape_.height, shape_.width},
                          {0, shape_.stride * rowBytes(), shape_.stride * channels_},
                          inputSize(shape_.height) * rowBytes()};
    const int64_t pixels = shape_.batch * shape_.height * shape_.width;
    std::vector<float> sums(pixels * shape_.outputs);
    for (int64_t i = 0; i < std::ssize(sums); ++i) sums[i] = exactSum(i / shape_.outputs, i % shape_.outputs);

    for (const Output output : kLayerOutputs) {
      const EpilogueTester epilogue(output, std::ssize(sums), random_, shape_.outputs);
      run({input_.data() + grid.offset(shape_.skippedPixels), grid, offsets.data(), std::ssize(offsets),
           kInputScale, shape_.inputZeroPoint, shape_.skippedPixels, pixels, shape_.skippedColumns,
           shape_.outputs, 0, shape_.outputs, epilogue});
      for (int64_t i = 0; i < std::ssize(sums); ++i) {
        const int64_t c = i % shape_.outputs;
        const float offset = std::fma(bias_[c], epilogue.inverseScale, epilogue.zeroPoint);
        const bool skipped = i / shape_.outputs < firstPixel || c < shape_.skippedColumns;
        ASSERT_TRUE(skipped ? epilogue.isUntouched(i)
                            : epilogue.holds(i, std::fma(sums[i], scales_[c] * kInputScale, offset)))
            << pixels << " pixels of " << channels_ << " to " << shape_.outputs << " channels, kernel "
            << shape_.kernel << ", stride " << shape_.stride << ", output kind " << static_cast<int>(output);
      }
    }
  }

  const uint8_t* input() const { return input_.data(); }

 private:
  static constexpr float kInputScale = 0.7F;

  int64_t paddedColumns() const { return shape_.outputs + kPanelColumns; }
  int64_t rowBytes() const { return inputSize(shape_.width) * channels_; }

  float exactSum(int64_t pixel, int64_t c) const {
    const int64_t row = pixel / shape_.width;
    const int64_t height = inputSize(shape_.height);
    const int64_t taps = shape_.kernel * shape_.kernel;
    int64_t sum = 0;
    for (int64_t i = 0; i < length_; ++i) {
      const int64_t y =
          row % shape_.height * shape_.stride + i % taps / shape_.kernel * shape_.dilation - shape_.padding;
      const int64_t x =
          pixel % shape_.width * shape_.stride + i % shape_.kernel * shape_.dilation - shape_.padding;
      if (y < 0 || y >= height || x < 0 || x >= inputSize(shape_.width)) continue;
      const int64_t index = (row / shape_.height * height + y) * rowBytes() + x * channels_ +
                            (groupChannels_ > 0 ? c - c % groupChannels_ : 0) + i / taps;
      sum += int64_t{input_[index] - shape_.inputZeroPoint} * (column(c)[i] - zeroPoint(c));
    }
    return static_cast<float>(sum);
  }

  std::mt19937 random_{1};
  ConvTester shape_;
  int64_t groupChannels_;
  int64_t channels_;
  int64_t length_;
  GuardedBuffer<uint8_t> input_;
  GuardedBuffer<int8_t> weights_;
  GuardedBuffer<float> scales_;
  GuardedBuffer<float> bias_;
  GuardedBuffer<int32_t> zeroPoints_;
  GuardedBuffer<int32_t> sums_;
};

}  // namespace

bool ConvTester::testDense(Isa isa) const {
  const DepthLayout layout{inputs, kernel * kernel, kernel};
  Layer layer(*this, 0, layout.segmentDepth() - kernel * inputs);
  const GuardedBuffer<int8_t> packed(roundUp(outputs, kBlockColumns) * layout.depth());
  std::vector<int8_t> line(layout.depth());
  for (int64_t c = 0; c < outputs; ++c)
    packColumn(layout, layer.column(c), layer.zeroPoint(c), c, line.data(), packed.data());
  PackedMatrix matrix{
      layer.parameters(), packed.data(), outputs, layout.depth(),
      checkedTile(isa, {packed.data(), outputs, layout.depth(), layout.segmentDepth(), inPieces})};
  const GuardedBuffer<int32_t> pairTerms(roundUp(outputs, kBlockColumns));
  matrix.pairTerms = pairTerms.data();
  const bool canPair = JITQUANT_DISPATCH(isa, findPairTerms)(matrix, pairTerms.data());
  const GuardedBuffer<uint8_t> space(canPair ? PairingSpace(batch * height * width, layout.depth()).bytes
                                             : 1);
  std::vector<uint32_t> liveSegments(height);
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t i = 0; i < kernel; ++i) liveSegments[y] |= layer.isZeroRow(y * stride + i) ? 0 : 1U << i;
  }
  layer.check(kernel, skippedPixels, [&](ConvArgs args) {
    if (zeroRows > 0) args.liveSegments = liveSegments.data();
    if (canPair) args.pairingSpace = space.data();
    JITQUANT_DISPATCH(isa, convolve)(args, matrix);
  });
  return space[0] != 0;
}

void ConvTester::testDepthwise(Isa isa) const {
  Layer layer(*this, 1, 0);
  const DepthwiseLayout layout{outputs, kernel * kernel};
  const GuardedBuffer<int8_t> packed(layout.bytes());
  for (int64_t c = 0; c < layout.copies() * outputs; ++c) {
    for (int64_t tap = 0; tap < layout.taps; ++tap)
      packed[layout.index(c, tap)] = layer.column(c % outputs)[tap];
  }
  layer.check(1, skippedPixels, [&](const ConvArgs& args) {
    JITQUANT_DISPATCH(isa, convolveDepthwise)(args, {layer.parameters(), packed.data(), layout});
  });
}

void ConvTester::testNarrowGroups(Isa isa) const {
  Layer layer(*this, inputs, 0);
  const NarrowGroupLayout layout{outputs, kernel * kernel, inputs};
  const GuardedBuffer<int8_t> packed(layout.bytes());
  for (int64_t c = 0; c < outputs; ++c) {
    for (int64_t i = 0; i < layout.columnLength(); ++i) packed[layout.index(c, i)] = layer.column(c)[i];
  }
  layer.check(1, skippedPixels, [&](const ConvArgs& args) {
    JITQUANT_DISPATCH(isa, convolveNarrowGroups)(args, {layer.parameters(), packed.data(), layout});
  });
}

void ConvTester::testSliding(Isa isa) const {
  Layer layer(*this, 1, 0);
  const SlidingLayout layout{outputs, kernel};
  const GuardedBuffer<int8_t> packed(layout.bytes());
  for (int64_t c = 0; c < outputs; ++c) {
    for (int64_t tap = 0; tap < kernel * kernel; ++tap) packed[layout.index(c, tap)] = layer.column(c)[tap];
  }
  layer.check(1, skippedPixels * width, [&](const ConvArgs& args) {
    const SlidingDepthwiseArgs sliding{layer.input(),
                                       {layer.inputSize(height), height, stride, padding, dilation},
                                       {layer.inputSize(width), width, stride, padding, dilation},
                                       args.inputScale,
                                       inputZeroPoint,
                                       skippedPixels,
                                       batch * height,
                                       args.epilogue,
                                       kernel};
    JITQUANT_DISPATCH(isa, slideDepthwise)(sliding, {layer.parameters(), packed.data(), layout.padded()});
  });
}

}  // namespace jitquant::kernels
