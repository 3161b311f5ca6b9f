#include "passes/analysis/writes.h"
#include "passes/canonicalize/passes.h"
#include "passes/support/graphs.h"

namespace jitquant::passes {
namespace {

// `definition` makes %alias of %a, which nothing but the last op reads.
GraphPtr writingThrough(const std::string& definition) {
  return parse(R"(
graph(%x : Tensor, %flag : bool):
  %zero : int = prim::Constant[value=0]()
  %one : int = prim::Constant[value=1]()
  %half : float = prim::Constant[value=0.5]()
  %same : str = prim::Constant[value="i->i"]()
  %none : NoneType = prim::Constant()
  %a : Tensor = aten::neg(%x)
)" + definition +
               R"(
  %unused : Tensor = aten::add_(%alias, %x, %one)
  %y : Tensor = aten::abs(%a)
  return (%y))");
}

TEST(DeclareAliases, KeepsAWriteFromBeingTakenForDeadCode) {
  for (const char* definition : {
           "  %alias : Tensor = aten::type_as(%a, %x)",
           "  %alias : Tensor = aten::dropout(%a, %half, %flag)",
           "  %list : Tensor[] = prim::ListConstruct(%a)\n  %alias : Tensor = aten::einsum(%same, %list, "
           "%none)",
           "  %list : Tensor[] = prim::ListConstruct(%a, %x)\n  %both : Tensor[] = "
           "aten::broadcast_tensors(%list)\n"
           "  %alias : Tensor, %other : Tensor = prim::ListUnpack(%both)",
           "  %parts : Tensor[] = aten::unsafe_chunk(%a, %one, %zero)\n  %alias : Tensor = "
           "prim::ListUnpack(%parts)",
       }) {
    SCOPED_TRACE(definition);
    const GraphPtr graph = writingThrough(definition);
    simplify(graph);
    simplify(graph);
    EXPECT_EQ(count(graph, "aten::__is__"), 1);
    EXPECT_TRUE(writtenTensors(graph).contains(named(graph, "a")));
    EXPECT_EQ(run(graph, {randn({3}), false}).sum().item<float>(), 0);
  }
}

TEST(DeclareAliases, LeavesNoTraceWhereNothingCanTell) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %one : int = prim::Constant[value=1]()
  %zero : int = prim::Constant[value=0]()
  %a : Tensor = aten::neg(%x)
  %b : Tensor = aten::type_as(%a, %x)
  %parts : Tensor[] = aten::unsafe_chunk(%b, %one, %zero)
  %y : Tensor = aten::cat(%parts, %zero)
  return (%y))");
  const std::string before = graph->toString();
  declareAliases(graph);
  EXPECT_EQ(graph->toString(), before);
}

TEST(DeclareAliases, AProductOfSeveralTensorsIsNew) {
  const GraphPtr graph = writingThrough(R"(
  %both : str = prim::Constant[value="i,i->i"]()
  %list : Tensor[] = prim::ListConstruct(%a, %x)
  %alias : Tensor = aten::einsum(%both, %list, %none))");
  declareAliases(graph);
  EXPECT_EQ(count(graph, "aten::__is__"), 0);
}

TEST(DeclareAliases, KeepsAnAttributeFromBeingFrozen) {
  const Module model =
      moduleWith({{"total", {3}}, {"w", {3}}},
                 forwardWith("t = self.total.type_as(x)\nt += x\nreturn t * self.w.type_as(x)"));
  const Module frozen = freezeAttributes(privateCopy(model), {});
  EXPECT_TRUE(frozen.hasattr("total"));
  EXPECT_FALSE(frozen.hasattr("w"));
}

}  // namespace
}  // namespace jitquant::passes
