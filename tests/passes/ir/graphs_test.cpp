#include "passes/support/graphs.h"

#include "passes/analysis/writes.h"
#include "passes/ir/script.h"

namespace jitquant::passes {
namespace {

const char* const kWalked = R"(
graph(%x : Tensor, %flag : bool):
  %one : int = prim::Constant[value=1]()
  %none : NoneType = prim::Constant()
  %n : int = aten::size(%x, %one)
  %sizes : int[] = prim::ListConstruct(%n, %one)
  %whole : Tensor = aten::slice(%x, %one, %none, %none, %one)
  %part : Tensor = aten::slice(%whole, %one, %one, %none, %one)
  %out : Tensor = prim::If(%flag)
    block0():
      %written : Tensor = aten::relu_(%part)
      -> (%written)
    block1():
      -> (%x)
  %last : Tensor = aten::neg(%out)
  return (%last))";

TEST(Graphs, FindNodesUsersAndWrites) {
  const GraphPtr graph = parse(kWalked);
  const auto node = [&](const char* name) { return named(graph, name)->node(); };
  EXPECT_EQ(allNodes(graph).at(7), node("written"));
  EXPECT_EQ(soleUser(named(graph, "whole")), node("part"));
  EXPECT_EQ(soleUser(named(graph, "x")), nullptr);
  EXPECT_EQ(soleUser(named(graph, "part")), nullptr);
  EXPECT_TRUE(writesTo({node("written"), 0}));
  EXPECT_FALSE(writesTo({node("part"), 0}));
  EXPECT_TRUE(mayWriteBetween(node("part"), node("last")));
  EXPECT_FALSE(mayWriteBetween(node("n"), node("out")));
  EXPECT_EQ(functionalForm(aten::relu_), aten::relu);
  EXPECT_EQ(functionalForm(aten::__is__), aten::__is__);
}

TEST(Graphs, ReadConstantsAndSizes) {
  const GraphPtr graph = parse(kWalked);
  Value *x = named(graph, "x"), *n = named(graph, "n"), *boxed = graph->insertConstant(randn({}).fill_(2));
  EXPECT_EQ(constantNumber(named(graph, "one")), 1);
  EXPECT_EQ(constantScalar(boxed), 2);
  EXPECT_TRUE(constantTensor(boxed));
  EXPECT_FALSE(constantNumber(boxed) || constantScalar(graph->insertConstant(randn({1}))) ||
               constantTensor(x));
  EXPECT_TRUE(isSizeOf(n, x, 1) && isWholeSlice(named(graph, "whole")->node()));
  EXPECT_FALSE(isSizeOf(n, x, 0) || isWholeSlice(named(graph, "part")->node()));
  EXPECT_EQ(listLength(insertList(*graph, {x, x, x})), 3);
  insertAten(*graph, aten::append, {named(graph, "sizes"), n});
  EXPECT_FALSE(listLength(named(graph, "sizes")));
}

TEST(Annotations, FollowANodeIntoACopy) {
  const GraphPtr original = parse(kWalked);
  Node* node = firstOf(original, "aten::relu_");
  EXPECT_EQ(schemeOf(node), Scheme::Float);
  const RowRounding rows{true, randn({4}), randn({4})};
  setScheme(node, Scheme::Fp16Static);
  setFormat(node, Format::TableRows);
  setRowRounding(node, rows);
  setParams({node, 0}, {0.5, 3});

  const GraphPtr graph = original->copy();
  node = firstOf(graph, "aten::relu_");
  EXPECT_STREQ(schemeName(schemeOf(node)), "fp16_static");
  EXPECT_EQ(formatOf(node), Format::TableRows);
  EXPECT_TRUE(rowRoundingOf(node) == rows);
  EXPECT_FALSE(rowRoundingOf(node) == (RowRounding{true, rows.shift->clone(), rows.gain}));
  const auto uses = usesWithParams(graph);
  ASSERT_EQ(uses.size(), 1);
  EXPECT_EQ(uses.front().first.user, node);
  EXPECT_EQ(uses.front().second, (QParams{0.5, 3}));
}

TEST(Script, InlinesAFunctionAndUnpacksItsTuple) {
  const Script script("def twice(x):\n  return x + x\ndef both(x, n: int):\n  return x, twice(x) * n\n");
  const GraphPtr graph = parse("graph(%x : Tensor):\n  return (%x)");
  graph->block()->replaceOutput(0, script.insert(*graph, "both", {named(graph, "x"), 3}).at(1));
  EXPECT_EQ(ops(graph), "add mul");
  const at::Tensor x = randn({3});
  EXPECT_TRUE(areClose(run(graph, {x}), x.mul(6)));
}

}  // namespace
}  // namespace jitquant::passes
