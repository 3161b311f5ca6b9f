#include "kernels/linear_rows.h"

#include "kernels/checked_tile.h"
#include "kernels/float_test.h"
#include "kernels/guarded_buffer.h"
#include "kernels/paired_steps.h"

namespace jitquant::kernels {
namespace {

struct Shape {
  int64_t rows, features, columns;
  bool asymmetric;
  bool inPieces = false;  // as when sums may overflow
};

struct Values {
  int lowestLevel = 0, highestLevel = 255;
  int lowestWeight = -128, highestWeight = 127;
  int wideEvery = 0;  // one level in so many is given its eighth bit
};

// Gives whether the steps were paired.
bool checkLinearRows(Isa isa, Shape shape, Values values = {}) {
  const auto [rows, features, columns, asymmetric, inPieces] = shape;
  std::mt19937 random(rows + features);
  const DepthLayout layout{features};
  const int64_t depth = layout.depth(), padded = columns + kPanelColumns;
  const GuardedBuffer<uint8_t> levels(rows * depth, random, values.lowestLevel, values.highestLevel);
  for (int64_t i = 0; values.wideEvery > 0 && i < rows * depth; i += values.wideEvery) levels[i] |= 0x80;
  const GuardedBuffer<int8_t> weights(columns * features, random, values.lowestWeight, values.highestWeight);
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
  const GuardedBuffer<int32_t> pairTerms(roundUp(columns, kBlockColumns));
  const GuardedBuffer<uint8_t> space(PairingSpace(rows, depth).bytes);
  const PackedMatrix matrix{parameters, packed.data(), columns, depth, tile, pairTerms.data()};
  const bool canPair = JITQUANT_DISPATCH(isa, findPairTerms)(matrix, pairTerms.data());
  const auto multiply = [&] {
    JITQUANT_DISPATCH(isa, linearRows)({levels.data(), matrix.depth, params.data()}, matrix,
                                       {output.data(), shape.columns}, {0, shape.rows, 0, shape.columns},
                                       canPair ? space.data() : nullptr);
  };
  multiply();
  for (int64_t i = 0; i < rows * columns && !testing::Test::HasFailure(); ++i) {
    const int64_t r = i / columns, c = i % columns;
    int64_t sum = 0;
    for (int64_t k = 0; k < features; ++k) {
      sum += (levels[r * depth + k] - static_cast<int>(params[r].zeroPoint)) *
             (weights[c * features + k] - zeroPoints[c]);
    }
    EXPECT_EQ(output[i], std::fma(static_cast<float>(sum) * params[r].scale, scales[c], bias[c]))
        << rows << " rows of " << features << " to " << columns << " features";
  }
  // Only a kernel that has paired steps notices this.
  const float first = output[0];
  pairTerms[0] += 1 << 20;
  multiply();
  return output[0] != first;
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
  for (const int64_t rows : {1, 2, 4, 6}) checkLinearRows(isa(), {rows, 300, 20, false}, {0, 0, -128, -128});
}

TEST_P(RowLinear, GivesExactSumsAtTheBoundOfSharedSumsAndJustPastIt) {
  for (const int weight : {16, 17, 32, 33, 64, 65}) {
    for (int64_t rows = 1; rows <= 7; ++rows) {
      const Shape shape{rows, 60 + 4 * rows, 9 * rows, false};
      checkLinearRows(isa(), shape, {255, 255, weight, weight});
      checkLinearRows(isa(), shape, {255, 255, -weight, -weight});
      checkLinearRows(isa(), shape, {0, 255, -weight, weight});
    }
  }
}

TEST_P(RowLinear, PairsStepsOfSevenBitsExactly) {
  const bool canPair = std::string(isaName(isa())) == "avx512_vnni";
  for (int64_t rows = 8; rows <= 13; ++rows) {
    for (int64_t features = 120 + rows; features <= 400; features += 37) {
      const Shape shape{rows, features, 64 + (rows * 5 + features) % 64, false};
      EXPECT_EQ(checkLinearRows(isa(), shape, {0, 127, -64, 64, rows % 2 == 0 ? 0 : 97}), canPair);
    }
  }
  for (const int level : {0, 127}) {
    for (const int weight : {-64, 64})
      EXPECT_EQ(checkLinearRows(isa(), {9, 200, 70, false}, {level, level, weight, weight, 101}), canPair);
  }
  EXPECT_EQ(checkLinearRows(isa(), {251, 128, 64, false}, {0, 127, -64, 64, 101}), canPair);
}

TEST_P(RowLinear, DoesNotPairWiderValues) {
  for (const Values values : {Values{0, 127, -64, 64, 9}, Values{0, 127, -65, 64}, Values{0, 127, -64, 65}})
    EXPECT_FALSE(checkLinearRows(isa(), {8, 256, 64, false}, values));
  EXPECT_FALSE(checkLinearRows(isa(), {8, 256, 64, true}, {0, 127, -64, 64}));
}

}  // namespace jitquant::kernels
