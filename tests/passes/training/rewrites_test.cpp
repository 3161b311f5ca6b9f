#include "passes/canonicalize/passes.h"
#include "passes/ir/attribute_names.h"
#include "passes/support/stages.h"
#include "passes/training/passes.h"

namespace jitquant::passes {
namespace {

TEST(SkipFastPaths, DecidesOnlyTheBranchAroundAFusedOp) {
  const Module model = privateCopy(denseModel(R"(
  if x.dim() == 3:
    return torch._native_multi_head_attention(x, x, x, 8, 2, self.c, self.bias3, self.a, self.bias)[0]
  return x.neg() if x.size(0) > 1 else x)"));
  skipFastPaths(forwardOf(model));
  simplify(forwardOf(model));
  EXPECT_EQ(ops(forwardOf(model)), "size gt neg");
  const at::Tensor x = tokens();
  EXPECT_TRUE(run(model, x).equal(x.neg()));
}

// A norm in training mode that counts its batches, in a class of this name.
Module freezableNorm(const std::string& name, const std::string& statistics) {
  Module norm(name);
  norm.register_attribute("training", c10::BoolType::get(), true);
  for (const char* buffer : {"running_mean", "running_var", "batches"})
    norm.register_buffer(buffer, randn({4}).fill_(1));
  norm.define(
      forwardWith("if self.training:\n  self.batches.add_(1)\nreturn torch.batch_norm(x, None, None, " +
                  statistics + ", self.training, 0.1, 0., False)"));
  norm = privateCopy(norm);
  norm.register_module(kObservers, moduleWith({}));
  makeBatchNormFreezable(norm);
  return norm;
}

TEST(MakeBatchNormFreezable, StopsStatisticsAndCountsWhileFrozen) {
  const Module norm = freezableNorm("BatchNorm2d", "self.running_mean, self.running_var");
  const at::Tensor frozen = norm.attr(kObservers).toModule().attr(kBatchNormFrozen).toTensor(), x = images();
  const auto isUntouched = [&](const char* buffer) {
    return norm.attr(buffer).toTensor().eq(1).all().item<bool>();
  };
  EXPECT_EQ(frozen.item<int>(), 0);
  frozen.fill_(1);
  EXPECT_TRUE(areClose(run(norm, x), x.sub(1)));
  EXPECT_TRUE(isUntouched("running_mean") && isUntouched("batches"));
  frozen.fill_(0);
  EXPECT_NEAR(run(norm, x).mean().item<double>(), 0, 1e-5);
  EXPECT_FALSE(isUntouched("running_mean") || isUntouched("batches"));
}

TEST(MakeBatchNormFreezable, LeavesOtherNorms) {
  EXPECT_EQ(ops(forwardOf(freezableNorm("InstanceNorm2d", "None, None"))), "add_ batch_norm");
}

TEST(ClampToTrainedLevels, ClampsOnlyUsesWithFewerLevels) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %a : Tensor = aten::mul[observer0="narrow", scale0=0.25, zero_point0=3, observer1="full", scale1=0.25, zero_point1=3](%x, %x)
  %b : Tensor = aten::mul[observer1="narrow", scale1=0.25, zero_point1=3](%a, %x)
  return (%b))");
  clampToTrainedLevels(graph, {{"narrow", Range{{0.25, 3}, 5}}, {"full", Range{{0.25, 3}}}});
  EXPECT_EQ(ops(graph), "clamp mul mul");
  const at::Tensor x = tokens();
  EXPECT_TRUE(areClose(run(graph, {x}), x.clamp_max(0.5).square().mul(x)));
}

}  // namespace
}  // namespace jitquant::passes
