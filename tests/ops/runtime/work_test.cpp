#include "ops/runtime/work.h"

#include <gtest/gtest.h>

#include <vector>

namespace jitquant::ops {
namespace {

void expectEachElementOnce(const Work& work, int64_t parts, int64_t rowStep) {
  const Part whole = work.whole();
  const Split split = work.split(parts);
  EXPECT_LE(split.size(), parts);
  std::vector<int> visits(whole.rows.size() * whole.columns.size());
  for (int64_t i = 0; i < split.size(); ++i) {
    const Part part = split[i];
    EXPECT_GT(std::min(part.rows.size(), part.columns.size()), 0);
    EXPECT_EQ(part.rows.begin % rowStep, 0);
    EXPECT_EQ(part.columns.begin % kernels::kPanelColumns, 0);
    for (int64_t row = part.rows.begin; row < part.rows.end; ++row) {
      for (int64_t column = part.columns.begin; column < part.columns.end; ++column)
        ++visits.at(row * whole.columns.end + column);
    }
  }
  EXPECT_EQ(visits, std::vector<int>(visits.size(), 1));
}

TEST(Work, SplitsIntoPartsThatCoverItOnce) {
  for (const int64_t rows : {0, 1, 5, 130}) {
    for (const int64_t parts : {1, 2, 3, 16}) {
      expectEachElementOnce(Work::ofRows(rows, 1), parts, 1);
      expectEachElementOnce(Work::ofElements(rows, 1), parts, 64);
      for (const int64_t columns : {1, 65, 300})
        expectEachElementOnce(Work::ofMultiply(rows, columns, 99, 99), parts, 1);
    }
  }
}

TEST(Work, SharesOutTheLargerOperandOfAMultiply) {
  EXPECT_EQ(Work::ofMultiply(4, 1024, 512, 512).split(2).columnParts, 2);
  EXPECT_EQ(Work::ofMultiply(4096, 128, 512, 512).split(2).rowParts, 2);
}

}  // namespace
}  // namespace jitquant::ops
