#include "passes/ir/attribute_names.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

std::string finalOps(const std::string& body) {
  return mainOps(forwardOf(converted(convModel(body), staticInt8)));
}

const char* const kTwoLayers = "return torch.linear(torch.linear(x, self.a, self.bias).relu(), self.b)";

TEST(Prepare, ComputesWhatTheModelDoesAndLeavesItAlone) {
  const Module model = denseModel(kTwoLayers);
  const std::string before = forwardOf(model)->toString();
  const Module prepared = prepare(model, staticSettings(), idleObservers());
  const at::Tensor x = tokens();
  EXPECT_TRUE(run(prepared, x).equal(run(model, x)));
  EXPECT_EQ(forwardOf(model)->toString(), before);
  EXPECT_FALSE(model.hasattr(kObservers) || isTrainable(prepared));
}

TEST(PrepareQat, RoundsWhatTheConvertedModelWill) {
  const Module model = convModel("return self.conv(self.conv(x).relu())");
  const Module trained = prepareQat(model, staticSettings(), idleObservers(), fixedQuantizers());
  const Plan plan = analyze(trained, fixedRange);
  EXPECT_TRUE(isTrainable(trained) && plan.isTrained);
  const at::Tensor x = images();
  EXPECT_TRUE(areAlike(run(lower(plan, choicesFor(plan, staticInt8)), x), run(trained, x)));
}

TEST(Analyze, RefusesAModelThatIsNotPreparedOrIsQuantized) {
  const Module model = denseModel(kTwoLayers);
  EXPECT_TRUE(fails("not prepared", [&] { analyze(model, fixedRange); }));
  EXPECT_TRUE(fails("already quantized", [&] { analyze(converted(model, fp16), fixedRange); }));
}

TEST(Analyze, FollowsItsOptions) {
  const Module model =
      denseModel("return torch.linear(x, self.a).matmul(torch.linear(x, self.b).transpose(1, 2))");
  EXPECT_EQ(planOf(model).layers.size(), 1);
  EXPECT_EQ(planOf(model, {.mergesLayers = false}).layers.size(), 2);
  EXPECT_FALSE(planOf(model).module.hasattr("bias"));
  EXPECT_TRUE(planOf(model, {.preserved = {"bias"}}).module.hasattr("bias"));
}

TEST(Lower, GivesFromOnePlanWhatFreshPlansGive) {
  const Module model = denseModel(kTwoLayers);
  const Plan plan = planOf(model);
  const std::string before = forwardOf(plan.module)->toString();
  const size_t slots = plan.module.num_slots();
  const at::Tensor x = tokens();
  std::set<std::string> forms;
  for (const auto choose : {staticInt8, keepFloat, dynamicInt8, fp16}) {
    for (const bool debug : {false, true}) {
      const Module again = lower(plan, choicesFor(plan, choose), debug),
                   fresh = converted(model, choose, debug);
      EXPECT_EQ(ops(forwardOf(again)), ops(forwardOf(fresh)));
      EXPECT_TRUE(run(again, x).equal(run(fresh, x)));
      forms.insert(ops(forwardOf(again)));
    }
  }
  EXPECT_EQ(forms.size(), 7);  // a float model is its own debug form
  EXPECT_EQ(forwardOf(plan.module)->toString(), before);
  EXPECT_EQ(plan.module.num_slots(), slots);
  EXPECT_TRUE(run(plan.module, x).equal(run(model, x)));
}

TEST(Lower, GivesEachModelItsOwnState) {
  const Module model = denseModel("self.bias.add_(1)\nreturn torch.linear(x, self.a) + self.bias");
  const at::Tensor initial = model.attr("bias").toTensor().clone();
  const Plan plan = planOf(model);
  const auto choices = choicesFor(plan, dynamicInt8);
  const Module first = lower(plan, choices), second = lower(plan, choices);
  run(first, tokens());
  EXPECT_TRUE(first.attr("bias").toTensor().equal(initial.add(1)));
  for (const Module& other : {second, plan.module, model, lower(plan, choices)})
    EXPECT_TRUE(other.attr("bias").toTensor().equal(initial));
}

TEST(Lower, LetsGoOfTheFloatWeights) {
  const Module prepared = prepare(denseModel(kTwoLayers), staticSettings(), idleObservers());
  for (const auto choose : {staticInt8, dynamicInt8, fp16, keepFloat}) {
    std::optional<Plan> plan = analyze(prepared, fixedRange);
    const auto storage = plan->layers.at(0).weight.storage().getWeakStorageImpl();
    const Module model = lower(*plan, choicesFor(*plan, choose));
    EXPECT_FALSE(storage.expired());
    plan.reset();
    EXPECT_EQ(storage.expired(), choose != keepFloat);
    EXPECT_EQ(run(model, tokens()).size(-1), 8);
  }
}

TEST(Lower, ChecksTheChoices) {
  EXPECT_TRUE(fails("has 2 layers", [] { lower(planOf(denseModel(kTwoLayers)), {}); }));
}

TEST(Lower, KeepsOnePackedWeightForCopiesOfALayer) {
  const Module model = converted(convModel("return self.conv(x)"), staticInt8);
  EXPECT_TRUE(nodesOf(forwardOf(model), "jitquant::conv2d_prepack").empty());
  EXPECT_TRUE(model.hasattr("_packed_weight_0"));
  EXPECT_FALSE(model.hasattr("_packed_weight_1") || model.hasattr("w"));
}

TEST(Lower, MakesOneOpOfEachPattern) {
  EXPECT_EQ(finalOps("  y = self.conv(x).relu()\n  return self.conv((self.conv(y) + y).relu())"),
            "Qconv2d Qconv2d Qconv2d Qrestore_layout");
  EXPECT_EQ(finalOps("  y = self.conv(x)\n  return self.conv((y + y).relu())"),
            "Qconv2d Qapply_table Qconv2d Qrestore_layout");
  EXPECT_EQ(finalOps("  y = self.conv(x)\n  return self.conv((y + torch.max_pool2d(y, 1)).relu())"),
            "Qconv2d Qmax_pool2d Qadd Qconv2d Qrestore_layout");
}

TEST(Lower, PassesQuantizedValuesThrough) {
  EXPECT_EQ(finalOps("  return torch.linear(torch.max_pool2d(self.conv(x), 2).relu().flatten(1), self.m)"),
            "Qconv2d Qmax_pool2d Qrelu flatten Qlinear");
}

TEST(Lower, KeepsAValueInFloatForAFloatUser) {
  EXPECT_EQ(finalOps("  y = self.conv(x)\n  return self.conv(y) * y"), "Qconv2d Qconv2d mul Qrestore_layout");
  EXPECT_EQ(finalOps("  return torch.max_pool2d(self.conv(x), 2)"), "Qconv2d max_pool2d Qrestore_layout");
}

TEST(Lower, KeepsAQuantizerThatLayersShare) {
  EXPECT_EQ(finalOps("  return self.conv(x) * self.conv(x)"),
            "Qquantize Qconv2d Qconv2d mul Qrestore_layout");
}

TEST(Lower, RunsOnlyAPointwiseConvolutionInFp16) {
  const auto halves = [](const Layer& layer) -> WeightFormat {
    if (!layer.isPointwise) return KeepFloat{};
    return Fp16{layer.weight.flatten(1).to(at::kHalf), layer.bias};
  };
  const Module original =
      convModel("return torch.conv2d(torch.conv2d(x, self.point).relu(), self.point, None, 2)");
  const Module model = converted(original, halves);
  const at::Tensor x = images();
  EXPECT_EQ(count(forwardOf(model), "jitquant::linear_fp16"), 1);
  EXPECT_TRUE(areAlike(run(model, x), run(original, x), 0.05));
}

TEST(Lower, GivesResultsTheStridesOfFloat) {
  Module model = converted(convModel("return x + self.conv(x)"), staticInt8);
  const at::Tensor x = randn({2, 4, 5, 6});
  for (const at::Tensor& input : {x, x.contiguous(at::MemoryFormat::ChannelsLast), x.transpose(2, 3)}) {
    EXPECT_EQ(model.forward({input}).toTensor().strides(), input.strides());
  }
}

// `y` is the result of a linear layer with this weight.
void expectFusedSumLikeFloat(const std::string& weight, const std::string& sum, at::MemoryFormat format) {
  SCOPED_TRACE(c10::str(weight, ": ", sum, " for ", format));
  const Module original = convModel("y = torch.linear(x, self." + weight + ")\nreturn " + sum);
  const at::Tensor x = images().contiguous(format);
  for (const auto choose : {staticInt8, dynamicInt8}) {
    const Module model = converted(original, choose);
    EXPECT_EQ(count(forwardOf(model), "aten::add"), 0);
    EXPECT_TRUE(areAlike(run(model, x), run(original, x), 0.4));
  }
}

TEST(Lower, GivesASumOfALinearLayerAndAConvolutionTheStridesOfFloat) {
  for (const auto format : {at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast}) {
    expectFusedSumLikeFloat("square", "y + self.conv(x)", format);
    expectFusedSumLikeFloat("square", "self.conv(x) + y", format);
    expectFusedSumLikeFloat("one", "self.conv(x) + y", format);
    expectFusedSumLikeFloat("one", "y + self.conv(x)", format);
  }
}

// The final ops, with every layer in dynamic int8 and every table in 8 bits.
std::string finalDynamicOps(const std::string& body) {
  const Module original = denseModel(body), model = converted(original, dynamicInt8);
  const at::Tensor x = tokens();
  EXPECT_TRUE(areClose(run(model, x), run(original, x), 0.4));
  return ops(forwardOf(model));
}

TEST(Lower, FusesALayerNormWithTheQuantizerThatFeedForwardReads) {
  EXPECT_EQ(finalDynamicOps(R"(
  y = torch.layer_norm(x, [8], self.bias, None)
  return torch.linear(torch.linear(y, self.a).relu(), self.b) + y)"),
            "jitquant::layer_norm_quantize jitquant::feed_forward");
}

TEST(Lower, FusesCellsAndLookups) {
  EXPECT_EQ(finalDynamicOps("return torch.gru_cell(x[0], x[1], self.c, self.c, self.bias3, None)"),
            "select select jitquant::gru_cell");
  EXPECT_EQ(finalDynamicOps("return torch.embedding(self.table, x.argmax(-1))"),
            "argmax jitquant::embedding");
}

TEST(FuseConvBn, LeavesOneConvolutionThatRemembersItsPath) {
  Module model = moduleWith({{"mean", {4}}});
  model.register_module("stem", convModel("return self.conv(x)"));
  model.define(
      forwardWith("y = self.stem.forward(x)\nassert y.dim() == 4\n"
                  "return torch.batch_norm(y, None, None, self.mean, self.mean.exp(), "
                  "False, 0.1, 1e-3, False)"));
  const Module fused = fuseConvBn(model);
  const at::Tensor x = images();
  EXPECT_EQ(ops(forwardOf(fused)), "conv2d");
  EXPECT_TRUE(areAlike(run(fused, x), run(model, x)));
  EXPECT_FALSE(fused.hasattr("stem"));
  EXPECT_EQ(modulePaths(fused), (std::set<std::string>{"", "stem"}));
  EXPECT_EQ(modulePaths(model), modulePaths(fused));
}

}  // namespace
}  // namespace jitquant::passes
