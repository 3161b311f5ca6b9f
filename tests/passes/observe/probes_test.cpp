#include "passes/ir/attribute_names.h"
#include "passes/observe/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

TEST(Probe, ComputesInFloatAndNotesTheErrorOfEachLayer) {
  const Module model = denseModel(inBranch("torch.linear(x, self.a)") + "return y");
  const Plan plan = planOf(model);
  const Module probed = probe(plan, choicesFor(plan, dynamicInt8));
  const at::Tensor x = tokens(), want = run(model, x);
  EXPECT_TRUE(run(probed, x).equal(want));
  const auto probes = probed.attr(kProbes).toList();
  ASSERT_EQ(probes.size(), 1);
  const at::Tensor error = probes.get(0).toTuple()->elements()[2].toTensor();
  EXPECT_TRUE(error.allclose(run(converted(model, dynamicInt8), x).sub(want)));
}

TEST(Probe, SkipsLayersThatStayInFloat) {
  const Plan plan = planOf(denseModel("return torch.linear(x, self.a)"));
  const Module probed = probe(plan, choicesFor(plan, keepFloat));
  run(probed, tokens());
  EXPECT_TRUE(probed.attr(kProbes).toList().empty());
}

TEST(Separate, KeepsTheResultOfAMergedLayer) {
  const Plan plan =
      planOf(denseModel("return torch.linear(x, self.a) @ torch.linear(x, self.b).transpose(1, 2)"));
  ASSERT_EQ(plan.layers.size(), 1);
  PlanWithParts split = withParts(plan, choicesFor(plan, dynamicInt8));
  EXPECT_EQ(split.parts.at(0), (std::vector<size_t>{1, 2}));
  const at::Tensor x = tokens();
  const Plan apart = separate(split.plan, split.parts);
  EXPECT_TRUE(run(lower(apart, split.choices), x).equal(run(lower(split.plan, split.choices), x)));
  split.choices[2] = {KeepFloat{}};
  EXPECT_EQ(count(forwardOf(lower(apart, split.choices)), "aten::linear"), 1);
}

// It counts what it is given.
Module countingSample() {
  Module sample = moduleWith({});
  for (const char* name : {"parts", "calls"}) sample.register_attribute(name, c10::IntType::get(), 0);
  sample.define(R"(
def begin(self, method: str):
    self.parts = 0
def add_tensor(self, x):
    self.parts += 1
def add_text(self, text: str):
    self.parts += 10
def commit(self):
    self.calls += 1
)");
  return sample;
}

TEST(SampleInputs, HandsOverEachPartAndLeavesNothingInThePlan) {
  const Module model = moduleWith({{"w", {8, 8}}}, R"(
def forward(self, x, sizes: List[int], mask: Optional[Tensor]):
    return torch.linear(x, self.w)
)");
  const Module prepared = prepare(model, staticSettings(), idleObservers(), countingSample);
  prepared.get_method("forward")({tokens(), std::vector<int64_t>{1, 2}, IValue()});
  const Module sample = prepared.attr(kInputSample).toModule();
  EXPECT_EQ(sample.attr("parts").toInt(), 41);
  EXPECT_EQ(sample.attr("calls").toInt(), 1);
  const Plan plan = analyze(prepared, fixedRange);
  EXPECT_FALSE(plan.module.hasattr(kInputSample));
  EXPECT_EQ(count(forwardOf(plan.module), "prim::CallMethod"), 0);
}

}  // namespace
}  // namespace jitquant::passes
