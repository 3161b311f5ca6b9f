#include "passes/records/op_table.h"
#include "passes/support/graphs.h"

namespace jitquant::passes {
namespace {

Layout layoutOfUpsampling(const std::string& op, const std::string& factor) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %variable : float):
  %none : NoneType = prim::Constant()
  %two : float = prim::Constant[value=2.]()
  %odd : float = prim::Constant[value=2.01]()
  %more : float = prim::Constant[value=1.5]()
  %factors : float[] = prim::ListConstruct(%two, %)" +
                               factor + R"()
  %y : Tensor = )" + op + R"((%x, %none, %factors)
  return (%y))");
  return findRecord(firstOf(graph, op))->layout;
}

TEST(OpTable, NearestUpsamplingNeedsFloatsLayoutWhereAtensKernelsMayDiffer) {
  const std::string nearest = "aten::upsample_nearest2d", exact = "aten::_upsample_nearest_exact2d";
  EXPECT_EQ(layoutOfUpsampling(nearest, "two"), Layout::MemoryFormat);
  EXPECT_EQ(layoutOfUpsampling(nearest, "more"), Layout::MemoryFormat);
  EXPECT_EQ(layoutOfUpsampling(nearest, "odd"), Layout::Strided);
  EXPECT_EQ(layoutOfUpsampling(nearest, "variable"), Layout::Strided);
  EXPECT_EQ(layoutOfUpsampling(exact, "two"), Layout::MemoryFormat);
  EXPECT_EQ(layoutOfUpsampling(exact, "more"), Layout::Strided);
}

}  // namespace
}  // namespace jitquant::passes
