#include "passes/fuse/passes.h"
#include "passes/support/graphs.h"

namespace jitquant::passes {
namespace {

// The names of the values that get a refusal.
std::string refusedIn(const GraphPtr& graph) {
  refuseGradients(graph);
  graph->lint();
  return spaced(c10::fmap(nodesOf(graph, "jitquant::refuse_gradients"),
                          [](const Node* node) { return node->input(0)->debugName(); }));
}

TEST(RefuseGradients, CoversWhatIsReturnedOrWrittenAfterAnOperator) {
  EXPECT_EQ(refusedIn(parse(R"(
graph(%x : Tensor, %out : Tensor, %flag : bool):
  %one : int = prim::Constant[value=1]()
  %rounded : Tensor = jitquant::round_to_fp16(%x)
  %written : Tensor = aten::add_(%out, %rounded, %one)
  %either : Tensor = prim::If(%flag)
    block0():
      -> (%rounded)
    block1():
      -> (%x)
  %rank : int = aten::dim(%rounded)
  %plain : Tensor = aten::mul(%x, %rank)
  %results : (Tensor, Tensor) = prim::TupleConstruct(%either, %plain)
  return (%results))")),
            "rounded either");
}

TEST(RefuseGradients, LeavesAFloatGraphAlone) {
  EXPECT_EQ(refusedIn(parse("graph(%x : Tensor):\n  %y : Tensor = aten::neg(%x)\n  return (%y)")), "");
}

TEST(RefuseGradients, ReadsTheStateBeforeItIsAssigned) {
  const Module model = moduleWith({{"state", {3}}});
  const GraphPtr graph = parse(model, R"(
graph(%self : Tensor, %x : Tensor):
  %old : Tensor = prim::GetAttr[name="state"](%self)
  %new : Tensor = jitquant::round_to_fp16(%old)
  return (%x))");
  graph->appendNode(graph->createSetAttr(graph->inputs()[0], "state", named(graph, "new")));
  EXPECT_EQ(refusedIn(graph), "new");
  const Node* sources = firstOf(graph, "jitquant::refuse_gradients")->input(1)->node();
  EXPECT_EQ(sources->input(0), named(graph, "x"));
  EXPECT_TRUE(sources->input(1)->node()->isBefore(named(graph, "old")->node()));
}

}  // namespace
}  // namespace jitquant::passes
