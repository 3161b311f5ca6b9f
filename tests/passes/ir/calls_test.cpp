#include "passes/support/graphs.h"

namespace jitquant::passes {
namespace {

const char* const kCalls = R"(
graph(%x : Tensor, %w : Tensor, %bias : Tensor):
  %none : NoneType = prim::Constant()
  %slope : float = prim::Constant[value=0.5]()
  %form : str = prim::Constant[value="tanh"]()
  %a : Tensor = aten::linear[path="fc"](%x, %w, %none)
  %b : Tensor = aten::leaky_relu(%a, %slope)
  %c : Tensor = aten::gelu(%b, %form)
  return (%c))";

TEST(Calls, ReadArgumentsByName) {
  const GraphPtr graph = parse(kCalls);
  Node* linear = firstOf(graph, "aten::linear");
  EXPECT_EQ(argument(linear, "weight"), named(graph, "w"));
  EXPECT_TRUE(hasArgument(linear, "bias") && isOmitted(linear, "bias"));
  EXPECT_FALSE(hasArgument(linear, "stride") || hasArgument(graph->return_node(), "input"));
  EXPECT_EQ(argumentUse(linear, "bias").offset, 2);
  EXPECT_TRUE(isArgument({linear, 1}, "weight"));
  EXPECT_FALSE(isArgument({linear, 0}, "weight"));
  EXPECT_EQ(numberArgument(firstOf(graph, "aten::leaky_relu"), "negative_slope"), 0.5);
  EXPECT_EQ(textArgument(firstOf(graph, "aten::gelu"), "approximate"), "tanh");
  EXPECT_FALSE(numberArgument(linear, "weight") || tensorArgument(linear, "weight"));
  EXPECT_TRUE(fails("aten::linear has no argument 'stride'", [&] { argument(linear, "stride"); }));

  setArgument(linear, "bias", named(graph, "bias"));
  EXPECT_EQ(linear->input(2), named(graph, "bias"));
}

TEST(InsertCall, TakesAnyOrderAndFillsInDefaults) {
  const GraphPtr graph = parse("graph(%x : Tensor):\n  return (%x)");
  Node* call =
      insertCall(*graph, jq::quantize, {{"zero_point", 3}, {"x", named(graph, "x")}, {"scale", 0.5}});
  graph->block()->replaceOutput(0, insertAten(*graph, aten::sub, {call->output(), 1}));
  EXPECT_EQ(ops(graph), "jitquant::quantize sub");
  EXPECT_TRUE(run(graph, {randn({2}).fill_(2)}).equal(randn({2}).fill_(6).to(at::kByte)));
  EXPECT_TRUE(fails("scale", [&] { insertCall(*graph, jq::quantize, {{"x", named(graph, "x")}}); }));
  EXPECT_TRUE(fails("by name", [&] { insertAten(*graph, jq::rotate, {named(graph, "x")}); }));
}

TEST(InsertCall, LeavesSeveralResultsUnpacked) {
  const GraphPtr graph = parse("graph(%x : Tensor):\n  return (%x)");
  const Node* call = insertCall(*graph, jq::quantize_rows, {{"x", named(graph, "x")}});
  EXPECT_EQ(call->kind(), jq::quantize_rows);
  EXPECT_EQ(call->outputs().size(), 2);
  EXPECT_EQ(count(graph, "prim::TupleConstruct"), 0);
}

TEST(ReplaceWithCall, KeepsThePlaceTheUsersAndTheAnnotations) {
  const GraphPtr graph = parse(kCalls);
  const Node* call = replaceWithCall(firstOf(graph, "aten::linear"), aten::matmul,
                                     {{"other", named(graph, "w")}, {"self", named(graph, "x")}});
  EXPECT_EQ(ops(graph), "matmul leaky_relu gelu");
  EXPECT_EQ(pathOf(call), "fc");
  const at::Tensor x = randn({3, 4}), w = randn({4, 4});
  EXPECT_TRUE(areClose(run(graph, {x, w, x}), run(parse(kCalls), {x, w.t(), x})));
}

TEST(Arguments, TakeFromAnotherCallWhatIsNotGiven) {
  const GraphPtr graph = parse(kCalls);
  const Node* linear = firstOf(graph, "aten::linear");
  Arguments arguments{{"bias", named(graph, "bias")}};
  arguments.takeShared(linear, jq::linear_prepack);
  EXPECT_EQ(arguments.list().size(), 2);
  EXPECT_EQ(arguments.find("input"), nullptr);
  EXPECT_EQ(arguments.find("bias")->value(*graph), named(graph, "bias"));
  EXPECT_EQ(arguments.find("weight")->value(*graph), named(graph, "w"));
  EXPECT_EQ(arguments.take(linear, {"input"}).find("input")->value(*graph), named(graph, "x"));
}

TEST(ConstantStack, IsInTheOperatorsOrder) {
  const at::Tensor x = randn({2}).fill_(2);
  const auto stack = constantStack(jq::quantize, {{"zero_point", 3}, {"scale", 0.5}, {"x", x}});
  EXPECT_EQ(stack.size(), 6);
  EXPECT_TRUE(runOperator(jq::quantize, stack).toTensor().eq(7).all().item<bool>());
  EXPECT_TRUE(fails("needs a constant 'scale'", [&] { constantStack(jq::quantize, {{"x", x}}); }));
}

}  // namespace
}  // namespace jitquant::passes
