#include "kernels/linear_rows.h"

#include "kernels/checked_tile.h"
#include "kernels/float_test.h"
#include "kernels/guarded_buffer.h"

namespace jitquant::kernels {
namespace {

struct Shape {
  int64_t rows, features, columns;
  bool asymmetric;
  bool inPieces = false;  // as when sums may overflow
};

// With levels in [0, highestLevel] and weights in [-128, highestWeight].
void checkLinearRows(Isa isa, Shape shape, int highestLevel = 255, int highestWeight = 127) {
  const auto [rows, features, columns, asymmetric, inPieces] = shape;
  std::mt19937 random(rows + features);
  const DepthLayout layout{features};
  const int64_t depth = layout.depth(), padded = columns + kPanelColumns;
  const GuardedBuffer<uint8_t> levels(rows * depth, random, 0, highestLevel);
  const GuardedBuffer<int8_t> weights(columns * features, random, -128, highestWeight);
  const GuardedBuffer<int32_t> zeroPoints(padded, random, asymmetric ? -128 : 0, asymmetric ? 127 : 0),
      sums(padded);
  const GuardedBuffer<float> scales(padded, random, 50, 150, 1e-4F), bias(padded, random, -99, 99, 0.21F);
  const GuardedBuffer<int8_t> packed(roundUp(columns, kBlockColumns) * depth), line(depth);
  for (int64_t c = 0; c < columns; ++c) {
    const auto zeroPoint = static_cast<int8_t>(zeroPoints[c]);
    sums[c] = summarizeColumn(&weights[c * features], features, zeroPoint).sum;
    packColumn(layout, &weights[c * features], zeroPoint, c, line.data(), packed.data());
  }
  std::vector<RowParams> params(rows);
  for (RowParams& row : params)
    row = {static_cast<float>(1 + random() % 99) / 77, static_cast<float>(random() % 256)};

  const GuardedBuffer<float> output(rows * columns);
  const ColumnParameters parameters{scales.data(), bias.data(), sums.data(),
                                    asymmetric ? zeroPoints.data() : nullptr};
  const TileInfo* tile = checkedTile(isa, {packed.data(), columns, depth, depth, inPieces});
  JITQUANT_DISPATCH(isa, linearRows)({levels.data(), depth, params.data()},
                                     {parameters, packed.data(), columns, depth, tile},
                                     {output.data(), columns}, {0, rows, 0, columns});
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int64_t r = i / columns, c = i % columns;
    int64_t sum = 0;
    for (int64_t k = 0; k < features; ++k) {
      sum += (levels[r * depth + k] - static_cast<int>(params[r].zeroPoint)) *
             (weights[c * features + k] - zeroPoints[c]);
    }
    ASSERT_EQ(output[i], std::fma(static_cast<float>(sum) * params[r].scale, scales[c], bias[c]))
        << rows << " rows of " << features << " to " << columns << " features";
  }
}

}  // namespace

JITQUANT_ISA_SUITE(RowLinear);

TEST_P(RowLinear, GivesExactSumsWithAZeroPointForEachRow) {
  for (int64_t rows = 1; rows <= 17; ++rows) {
    for (int64_t features = rows % 3 + 1; features <= 70; features += 3)
      checkLinearRows(isa(), {rows, features, 1 + (rows * 5 + features) % 70, features % 2 == 0});
  }
  checkLinearRows(isa(), {251, 130, 37, true});
}

TEST_P(RowLinear, SumsLongReductionsInPieces) {
  for (const bool asymmetric : {false, true}) checkLinearRows(isa(), {3, 9001, 21, asymmetric, true});
}

// A signed multiply sees a level of 0 as -128, and two of its products with -128 do not fit 16 bits.
TEST_P(RowLinear, GivesExactSumsOfTheMostNegativeBytes) {
  for (const int64_t rows : {1, 2, 4, 6}) checkLinearRows(isa(), {rows, 300, 20, false}, 0, -128);
}

}  // namespace jitquant::kernels
