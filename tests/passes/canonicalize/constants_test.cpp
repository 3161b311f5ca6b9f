#include "passes/canonicalize/passes.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

TEST(Simplify, DropsTrainingBranchesAndIdleDropout) {
  const Module model = privateCopy(moduleWith({}, R"(
def forward(self, x):
  if self.training:
    x = torch.tanh(x)
  return torch.relu(torch.dropout(x, 0.5, self.training))
)"));
  foldTrainingFlags(model, forwardOf(model));
  simplify(forwardOf(model));
  EXPECT_EQ(ops(forwardOf(model)), "relu");
}

TEST(Simplify, KeepsActiveDropoutAndTheBranchOfATrainingModule) {
  Module model =
      privateCopy(moduleWith({}, forwardWith("return torch.dropout(x, 0.5, True) if self.training else x")));
  model.setattr("training", true);
  foldTrainingFlags(model, forwardOf(model));
  simplify(forwardOf(model));
  EXPECT_EQ(ops(forwardOf(model)), "dropout");
  EXPECT_EQ(count(forwardOf(model), "prim::If"), 0);
}

TEST(Simplify, KeepsAWriteThroughIdleDropout) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %p : float = prim::Constant[value=0.5]()
  %no : bool = prim::Constant[value=0]()
  %y : Tensor = aten::neg(%x)
  %same : Tensor = aten::dropout(%y, %p, %no)
  %written : Tensor = aten::relu_(%same)
  return (%y))");
  simplify(graph);
  EXPECT_EQ(ops(graph), "neg relu_");
}

TEST(FoldConstants, DecidesBranchesAndDropsUnusedOps) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %two : int = prim::Constant[value=2]()
  %same : bool = aten::eq(%two, %two)
  %unused : Tensor = aten::sin(%x)
  %out : Tensor = prim::If(%same)
    block0():
      %a : Tensor = aten::neg(%x)
      -> (%a)
    block1():
      %b : Tensor = aten::abs(%x)
      -> (%b)
  return (%out))");
  foldConstants(graph);
  EXPECT_EQ(ops(graph), "neg");
}

TEST(InlineCalls, LeavesOutTrainingBranchesOnlyForEvalMode) {
  const auto inlined = [](bool forEvalMode) {
    const Module model =
        privateCopy(moduleWith({}, forwardWith("return x.sin() if self.training else x.cos()")));
    inlineCalls(model, forEvalMode);
    return ops(forwardOf(model));
  };
  EXPECT_EQ(inlined(true), "cos");
  EXPECT_EQ(inlined(false), "sin cos");
}

TEST(FoldIdentityTests, SeesThroughBranches) {
  const GraphPtr graph = after(simplify, R"(
  p, q = x, x
  if x.dim() == 3:
    p = x.neg()
    q = p
  return p.relu() if p is q else q.tanh())");
  EXPECT_EQ(ops(graph), "dim eq neg relu");
}

TEST(FoldIdentityTests, DecidesOnlyWhatIsOneTensor) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %y : Tensor):
  %same : bool = aten::__is__(%x, %x)
  %differs : bool = aten::__isnot__(%x, %x)
  %unknown : bool = aten::__is__(%x, %y)
  return (%same, %differs, %unknown))");
  foldIdentityTests(graph);
  EXPECT_EQ(c10::fmap(graph->outputs(), constantNumber),
            (std::vector<std::optional<double>>{1, 0, std::nullopt}));
}

TEST(FreezeAttributes, KeepsOnlyWhatChangesOrIsPreserved) {
  const Module model = privateCopy(moduleWith({{"fixed", {4}}, {"total", {4}}, {"knob", {4}}}, R"(
def forward(self, x):
  self.total[:2].add_(x[:2])
  return x * self.fixed + self.total + self.knob
)"));
  const Module frozen = freezeAttributes(model, {"knob"});
  EXPECT_FALSE(frozen.hasattr("fixed"));
  EXPECT_TRUE(frozen.hasattr("total") && frozen.hasattr("knob") && frozen.hasattr("training"));
  EXPECT_EQ(nodesOf(forwardOf(frozen), "prim::GetAttr").size(), 3);
  EXPECT_THROW(freezeAttributes(model, {"missing"}), c10::ValueError);
}

TEST(FreezeAttributes, StillMakesAReturnedTensorInEachCall) {
  const Module original = denseModel("return self.bias.neg()");
  const Module frozen = freezeAttributes(privateCopy(original), {});
  EXPECT_EQ(ops(forwardOf(frozen)), "neg");
  EXPECT_TRUE(run(frozen, tokens()).equal(run(original, tokens())));
}

}  // namespace
}  // namespace jitquant::passes
