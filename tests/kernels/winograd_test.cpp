#include "kernels/winograd.h"

#include <deque>
#include <vector>

#include "kernels/checked_tile.h"
#include "kernels/epilogue_tester.h"
#include "kernels/isa_test.h"

namespace jitquant::kernels {
namespace {

constexpr int kB[4][4] = {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}};
constexpr int kA[2][4] = {{1, 1, 1, 0}, {0, 1, -1, -1}};
constexpr float kInputScale = 0.5F;
// With powers of two and small weights, a float holds every sum of products exactly.
constexpr float kWeightScale = 0x1p-7F;

struct Shape {
  int64_t height = 5, width = 6;  // of the input
  int64_t padding = 1;
  int64_t inputs = 20, outputs = 70;
  int32_t zeroPoint = 0;
  int lowest = 0, highest = 255;  // of the input
  int64_t firstColumn = 0;
};

// Two images. The first tile is left out, to show that the kernel can start anywhere.
class WinogradTester : Shape {
 public:
  explicit WinogradTester(const Shape& shape) : Shape(shape) {
    const DepthLayout layout{inputs};
    std::vector<int8_t> line(layout.depth());
    for (int64_t p = 0; p < kWinogradPositions; ++p) {
      int8_t* packed = packed_.emplace_back(roundUp(outputs, kBlockColumns) * layout.depth()).data();
      for (int64_t c = 0; c < outputs; ++c) {
        packColumn(layout, column(p, c), 0, c, line.data(), packed);
        sums_[p * outputs + c] = summarizeColumn(column(p, c), inputs, 0).sum;
      }
      matrices_.push_back(
          {{&scales_[p * outputs], bias_.data(), &sums_[p * outputs]}, packed, outputs, layout.depth()});
    }
  }

  void test(Isa isa) {
    for (PackedMatrix& matrix : matrices_)
      matrix.tile = checkedTile(isa, {matrix.weights, outputs, matrix.depth, matrix.depth});
    const WinogradArgs::Axis down{height, height + 2 * padding - 2, padding},
        across{width, width + 2 * padding - 2, padding};
    const int tiles = static_cast<int>(2 * divideUp(down.output, 2) * divideUp(across.output, 2) - 1);
    const int64_t count = 2 * down.output * across.output * outputs;
    std::deque<EpilogueTester> epilogues;
    for (const Output output : kLayerOutputs) {
      const GuardedBuffer<uint8_t> scratch(WinogradScratch(inputs, tiles).bytes, random_, 0, 255);
      JITQUANT_DISPATCH(isa, convolveWinograd)
      ({input_.data(), down, across, inputs, kInputScale, zeroPoint, 1, tiles, firstColumn, outputs,
        epilogues.emplace_back(output, count, random_, outputs), scratch.data()},
       matrices_.data());
    }
    for (int64_t pixel = 0; pixel < count / outputs; ++pixel) {
      const int64_t x = pixel % across.output, y = pixel / across.output % down.output;
      const int64_t image = pixel / across.output / down.output;
      const Transformed tile = transform(image, y - y % 2 - padding, x - x % 2 - padding);
      for (int64_t c = 0; c < outputs; ++c) {
        const bool skipped = (image == 0 && y < 2 && x < 2) || c < firstColumn;
        const auto [differences, sum] = products(tile, y % 2, x % 2, c);
        for (const EpilogueTester& epilogue : epilogues) {
          const float offset = std::fma(bias_[c], epilogue.inverseScale, epilogue.zeroPoint);
          const float value = std::fma(differences, tile.scales[0], std::fma(sum, tile.scales[1], offset));
          const int64_t i = pixel * outputs + c;
          ASSERT_TRUE(skipped ? epilogue.isUntouched(i) : epilogue.holds(i, value))
              << height << "x" << width << " pixels of " << inputs << " to " << outputs << " channels";
        }
      }
    }
  }

 private:
  struct Transformed {
    std::vector<int> levels;  // [position][channel]
    float scales[2];          // of differences and sums
  };

  const int8_t* column(int64_t position, int64_t c) const {
    return &weights_[(position * outputs + c) * inputs];
  }

  Transformed transform(int64_t image, int64_t top, int64_t left) const {
    Transformed tile{std::vector<int>(kWinogradPositions * inputs), {}};
    const int limits[] = {127, zeroPoint == 0 ? 255 : 127};
    int peaks[] = {limits[0], limits[1]};
    for (int64_t i = 0; i < std::ssize(tile.levels); ++i) {
      const int64_t p = i / inputs;
      for (int tap = 0; tap < 16; ++tap) {
        const int64_t y = top + tap / 4, x = left + tap % 4;
        if (y < 0 || y >= height || x < 0 || x >= width) continue;
        tile.levels[i] += kB[p / 4][tap / 4] * kB[p % 4][tap % 4] *
                          (input_[((image * height + y) * width + x) * inputs + i % inputs] - zeroPoint);
      }
      peaks[p == kWinogradSumPosition] = std::max(peaks[p == kWinogradSumPosition], std::abs(tile.levels[i]));
    }
    for (int64_t i = 0; i < std::ssize(tile.levels); ++i) {
      const bool isSum = i / inputs == kWinogradSumPosition;
      const int factor = limits[isSum] * kWinogradUnit / peaks[isSum];
      tile.levels[i] = (tile.levels[i] * factor + kWinogradUnit / 2) >> 15;
      tile.scales[isSum] = kWinogradUnit / static_cast<float>(factor) * kInputScale;
    }
    return tile;
  }

  std::array<float, 2> products(const Transformed& tile, int64_t y, int64_t x, int64_t c) const {
    std::array<float, 2> totals{};
    for (int64_t p = 0; p < kWinogradPositions; ++p) {
      int sum = 0;
      for (int64_t k = 0; k < inputs; ++k) sum += tile.levels[p * inputs + k] * column(p, c)[k];
      totals[p == kWinogradSumPosition] +=
          static_cast<float>(sum * kA[y][p / 4] * kA[x][p % 4]) * scales_[p * outputs + c];
    }
    return totals;
  }

  std::mt19937 random_{1};
  GuardedBuffer<uint8_t> input_{2 * height * width * inputs, random_, lowest, highest};
  GuardedBuffer<int8_t> weights_{kWinogradPositions * outputs * inputs, random_, -9, 9};
  GuardedBuffer<float> scales_{kWinogradPositions * outputs + kPanelColumns, random_, 1, 3, kWeightScale};
  GuardedBuffer<float> bias_{outputs + kPanelColumns, random_, -99, 99, 0.21F};
  GuardedBuffer<int32_t> sums_{kWinogradPositions * outputs + kPanelColumns};
  std::deque<GuardedBuffer<int8_t>> packed_;
  std::vector<PackedMatrix> matrices_;
};

JITQUANT_ISA_SUITE(Winograd);

TEST_P(Winograd, Channels) {
  for (const int64_t inputs : {1, 15, 32, 64, 67, 130})
    WinogradTester({.inputs = inputs, .outputs = 9, .zeroPoint = 200}).test(isa());
  for (const int64_t outputs : {1, 16, 29, 48, 61, 64, 133}) WinogradTester({.outputs = outputs}).test(isa());
  WinogradTester({.firstColumn = 16}).test(isa());
}

TEST_P(Winograd, SizesAndPadding) {
  for (const int64_t padding : {0, 1, 3}) {
    for (int64_t size = 3; size <= 8; ++size) {
      WinogradTester({.height = size, .width = 11 - size, .padding = padding, .outputs = 5, .zeroPoint = 7})
          .test(isa());
    }
  }
  WinogradTester({.height = 1, .width = 1}).test(isa());
}

TEST_P(Winograd, RangesOfInput) {
  for (const int32_t zeroPoint : {0, 1, 128, 255}) {
    for (const auto& [lowest, highest] : {std::pair{0, 0}, {0, 60}, {100, 170}, {255, 255}}) {
      WinogradTester({.outputs = 8, .zeroPoint = zeroPoint, .lowest = lowest, .highest = highest})
          .test(isa());
    }
  }
}

}  // namespace
}  // namespace jitquant::kernels
