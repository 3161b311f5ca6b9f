#include "passes/fuse/passes.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

TEST(Finalize, DropsAnnotations) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %w : Tensor, %flag : bool):
  %a : Tensor = aten::linear[scheme="static", scale0=0.5, zero_point0=3](%x, %w, %w)
  %out : Tensor = prim::If(%flag)
    block0():
      %b : Tensor = aten::linear[scheme="static", path="inner"](%a, %w, %w)
      -> (%b)
    block1():
      -> (%a)
  return (%out))");
  finalize(graph);
  EXPECT_EQ(ops(graph), "linear linear");
  EXPECT_TRUE(std::ranges::none_of(nodesOf(graph, "aten::linear"), &Node::hasAttributes));
}

TEST(Finalize, DropsDeadCodeAndPinsALoop) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %n : int):
  %yes : bool = prim::Constant[value=1]()
  %dead : Tensor = aten::sin(%x)
  %power : Tensor = prim::Loop(%n, %yes, %x)
    block0(%i : int, %y : Tensor):
      %next : Tensor = aten::mul(%y, %x)
      -> (%yes, %next)
  %out : Tensor = aten::mul(%x, %power)
  return (%out))");
  finalize(graph);
  EXPECT_EQ(ops(graph), "mul jitquant::sequence_point mul");
  const at::Tensor x = tokens();
  EXPECT_TRUE(areClose(run(graph, {x, 2}), x.pow(4)));
}

}  // namespace
}  // namespace jitquant::passes
