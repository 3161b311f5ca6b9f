// What packing chooses. Every choice gives the same results, so the operators' tests cannot tell.
#include "kernels/checked_tile.h"
#include "ops/random_convs.h"
#include "ops/runtime/active_isa.h"

namespace jitquant::ops {
namespace {

class Packing : public PlanTest {};

TEST_F(Packing, GivesEachConvTheFormOfItsKernel) {
  const auto convs = convOfEachForm(32);
  ASSERT_EQ(convs.size(), std::variant_size_v<PackedConv::Form>);
  for (size_t i = 0; i < convs.size(); ++i) EXPECT_EQ(convs[i]->form().index(), i);
  EXPECT_TRUE(std::holds_alternative<DepthwiseForm>(randomConv(64, 4, 3, 4)->form()));
  EXPECT_TRUE(std::holds_alternative<MatrixForm>(randomConv(68, 4, 3, 4)->form()));
  EXPECT_TRUE(std::holds_alternative<MatrixForm>(randomConv(32, 32, 3, 4, 5)->form()));
}

TEST_F(Packing, JoinsGroupsOfFewChannels) {
  EXPECT_TRUE(std::holds_alternative<NarrowGroupForm>(randomConv(32, 32, 3, 16)->form()));
  EXPECT_EQ(randomConv(24, 24, 3, 8)->groups(), 2);
  EXPECT_EQ(randomConv(32, 64, 3, 32)->groups(), 2);
  EXPECT_EQ(randomConv(21, 21, 3, 7)->groups(), 7);
  EXPECT_EQ(randomConv(8, 64, 3, 4)->groups(), 4);
}

TEST_F(Packing, SlidesLargeWindowsButNotOverFewChannels) {
  EXPECT_TRUE(std::holds_alternative<SlidingForm>(randomConv(32, 32, 7, 32)->form()));
  EXPECT_TRUE(std::holds_alternative<DepthwiseForm>(randomConv(3, 3, 3, 3)->form()));
}

TEST_F(Packing, RecordsTheTileThatSuitsTheWeight) {
  for (const int64_t depth : {8, 64, 1000}) {
    const std::string expected = kernels::expectedTile(activeIsa(), depth);
    EXPECT_EQ(randomLinear(20, depth)->matrix().tile->name, expected);
    EXPECT_EQ(std::get<MatrixForm>(randomConv(20, 2 * depth, 1, 2)->form()).matrices.tile().name, expected);
    EXPECT_EQ(std::get<WinogradForm>(randomWinogradConv(20, depth)->form()).matrices.tile().name, expected);
  }
}

TEST_F(Packing, SumsInPiecesOnlyWhereTheValuesCouldOverflow) {
  constexpr int64_t kDepth = 40000;
  const PlainWeight weight = randomWeight({2, kDepth}, 2);
  EXPECT_EQ(PackedLinear(weight).tile().name, kernels::expectedTile(activeIsa(), kDepth));
  weight.values[1].fill_(127);
  EXPECT_STREQ(PackedLinear(weight).tile().name, "pieces");
}

}  // namespace
}  // namespace jitquant::ops
