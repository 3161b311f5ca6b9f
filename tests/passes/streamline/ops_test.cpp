#include "passes/canonicalize/passes.h"
#include "passes/streamline/passes.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

TEST(LowerSizeArithmetic, LeavesNoTensors) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %one : int = prim::Constant[value=1]()
  %size : int = aten::size(%x, %one)
  %boxed : Tensor = prim::NumToTensor(%size)
  %square : Tensor = aten::mul(%boxed, %boxed)
  %sum : Tensor = aten::add(%square, %one, %one)
  %n : int = aten::Int(%sum)
  %y : Tensor = aten::mul(%x, %n)
  return (%y))");
  lowerSizeArithmetic(graph);
  EXPECT_EQ(ops(graph), "size mul add mul");
  EXPECT_EQ(count(graph, "prim::NumToTensor"), 0);
  const at::Tensor x = randn({2, 3});
  EXPECT_TRUE(areClose(run(graph, {x}), x.mul(10)));
}

TEST(LowerSizeArithmetic, LeavesTheArithmeticOfData) {
  EXPECT_EQ(ops(after(lowerSizeArithmetic, "return x * int(x.argmax() * 2 + 1)")), "argmax mul add Int mul");
}

TEST(RemoveIdleOps, DropsFlatteningOnlyAtAKnownRank) {
  const std::string layer =
      "\n  return torch.linear(x.view(-1, x.size(-1)), self.c).view(x.size(0), x.size(1), 24)";
  EXPECT_EQ(ops(after(removeIdleOps, "  x = x.view(5, 2, 8)" + layer)), "view linear");
  EXPECT_EQ(count(after(removeIdleOps, layer), "aten::view"), 2);
}

TEST(RemoveIdleOps, DropsAWholeSliceUnlessItIsReturned) {
  EXPECT_EQ(ops(after(removeIdleOps, inBranch("x[:].neg()") + "return y")), "size gt neg");
  EXPECT_EQ(ops(after(removeIdleOps, "return x[:]")), "slice");
}

TEST(RecognizeGelu, TakesBothFormsAndNoOther) {
  const auto opsOf = [](const std::string& formula) {
    return ops(after(recognizeGelu, "  y = torch.linear(x, self.a)\n  return " + formula));
  };
  EXPECT_EQ(opsOf("0.5 * y * (1.0 + torch.tanh(0.7978845608 * (y + 0.044715 * torch.pow(y, 3.0))))"),
            "linear gelu");
  EXPECT_EQ(opsOf("0.5 * y * (1.0 + torch.tanh(y * 0.7978845608 * (1.0 + 0.044715 * y * y)))"),
            "linear gelu");
  EXPECT_EQ(opsOf("y * (1.0 + torch.erf(y / 1.41421356)) / 2"), "linear gelu");
  EXPECT_EQ(opsOf("y * 0.5 * (1.0 + torch.erf(y))"), "linear mul erf add mul");
}

TEST(RecognizeGelu, LeavesOneThatFollowsNoLayer) {
  const auto graph = after(recognizeGelu, "return x * (1.0 + torch.erf(x / 1.41421356)) / 2");
  EXPECT_EQ(count(graph, "aten::gelu"), 0);
}

TEST(RelaxLayouts, KeepsACopyThatCanBeSeen) {
  const std::string copy = "  y = torch.linear(x, self.a).transpose(0, 1).contiguous().view(10, 8)\n";
  EXPECT_EQ(ops(after(relaxLayouts, copy + "  return torch.linear(y, self.b)")),
            "linear transpose reshape linear");
  EXPECT_EQ(ops(after(relaxLayouts, copy + "  return y")), "linear transpose contiguous view");
}

TEST(ExpandAfterLookups, LooksUpOnceUnlessStridesShow) {
  const std::string lookup = "y = torch.embedding(self.table, torch.arange(5).expand(x.size(0), 5))\n";
  EXPECT_EQ(ops(after(expandAfterLookups, lookup + "return torch.linear(x + y, self.a)")),
            "size embedding expand add linear");
  EXPECT_EQ(ops(after(expandAfterLookups, lookup + "return y")), "size expand embedding");
}

TEST(SkipUnreadRows, CutsInputsUnlessStridesShow) {
  const std::string block = "  y = torch.linear(x, self.a).relu() + x\n";
  for (const char* reader : {"y.select(1, 0)", "y.select(1, -2)", "y.select(0, 1)",
                             "y.select(2, 3)[:, :1].expand(2, 8)", "y[:, 1:3]"}) {
    const GraphPtr graph =
        after([](const Module& model) { removeIdleOps(forwardOf(model)), skipUnreadRows(forwardOf(model)); },
              block + "  return torch.linear(" + reader + ", self.b)");
    EXPECT_EQ(nodesOf(graph, "aten::linear").at(0)->input(0)->node()->kind(), prim::If) << reader;
  }
  EXPECT_EQ(ops(after(skipUnreadRows, block + "  return y.select(1, 0)")), "linear relu add select");
}

}  // namespace
}  // namespace jitquant::passes
