// A convolution may be given one sample without a batch dimension.
#include "passes/canonicalize/passes.h"
#include "passes/support/graphs.h"

namespace jitquant::passes {
namespace {

// `check` runs between a conv1d, whose result is `y`, and the batch norm after it.
Module normedConv1d(const std::string& check = "", int64_t features = 4) {
  return privateCopy(moduleWith(
      {{"w", {4, 4, 1}}, {"b", {4}}, {"mean", {features}}},
      forwardWith(
          "y = torch.conv1d(x, self.w, self.b)\n" + check +
          "\nreturn torch.batch_norm(y, None, self.mean, self.mean, self.mean.exp(), False, 0.1, 1e-3, "
          "False)")));
}

GraphPtr withNormFolded(const Module& model) {
  const GraphPtr graph = forwardOf(model);
  simplify(graph);
  foldBatchNorm(model, graph);
  return graph;
}

TEST(FoldBatchNorm, CorrectsTheResultOfAnUnbatchedInput) {
  const Module model = normedConv1d();
  const at::Tensor batch = randn({2, 4, 4}), wanted = run(model, batch), wantedAlone = run(model, batch[0]);
  const GraphPtr graph = withNormFolded(model);
  EXPECT_TRUE(firstOf(graph, "aten::conv1d")->hasAttribute(key::folded()));
  EXPECT_NE(firstOf(graph, "aten::batch_norm")->owningBlock(), graph->block());
  EXPECT_TRUE(areClose(run(model, batch), wanted));
  EXPECT_TRUE(areClose(run(model, batch[0]), wantedAlone));
}

TEST(FoldBatchNorm, NeedsNoBranchIfTheModelDemandsABatch) {
  EXPECT_EQ(count(withNormFolded(normedConv1d("assert y.dim() == 3")), "aten::batch_norm"), 0);
  EXPECT_EQ(count(withNormFolded(normedConv1d("assert x.dim() == 3")), "aten::batch_norm"), 0);
  EXPECT_EQ(count(withNormFolded(normedConv1d("assert y.dim() == 2")), "aten::batch_norm"), 1);
  EXPECT_EQ(count(withNormFolded(normedConv1d("assert y.dim() != 3")), "aten::batch_norm"), 1);
}

TEST(FoldBatchNorm, LeavesANormOfAnotherSizeThanTheChannels) {
  EXPECT_FALSE(firstOf(withNormFolded(normedConv1d("", 1)), "aten::conv1d")->hasAttribute(key::folded()));
}

TEST(RequireCalibratedBatches, MakesAnErrorOfABranchThatWasNeverTaken) {
  for (const bool wasTaken : {false, true}) {
    const Module model = normedConv1d();
    const GraphPtr graph = withNormFolded(model);
    Node* norm = firstOf(graph, "aten::batch_norm")->s_(key::observer(0), "activation1");
    setParams({firstOf(graph, "aten::conv1d"), 0}, {1, 0});
    if (wasTaken) setParams({norm, 0}, {1, 0});
    requireCalibratedBatches(graph);
    EXPECT_EQ(count(graph, "aten::batch_norm"), wasTaken ? 1 : 0);
    EXPECT_EQ(run(model, randn({2, 4, 4})).dim(), 3);
    EXPECT_EQ(static_cast<bool>(fails("without a batch", [&] { run(model, randn({4, 4})); })), !wasTaken);
  }
}

TEST(HoistRankQueries, NeverLeavesOneWhereTorchWouldTakeItsAnswerForGranted) {
  const Module model = privateCopy(
      moduleWith({{"w", {4, 4, 1}}},
                 forwardWith("y = torch.conv1d(torch.conv1d(x, self.w), self.w)\nreturn y * y.dim()")));
  hoistRankQueries(forwardOf(model));
  EXPECT_EQ(firstOf(forwardOf(model), "aten::dim")->input(), forwardOf(model)->inputs()[1]);
}

}  // namespace
}  // namespace jitquant::passes
