#include "passes/canonicalize/passes.h"
#include "passes/support/stages.h"
#include "passes/training/passes.h"

namespace jitquant::passes {
namespace {

// A model with its sites numbered, and the placements that a frozen copy of it gives.
struct Placed {
  explicit Placed(const std::string& body, const SettingsMap& settings = staticSettings())
      : module(privateCopy(moduleWith({{"w", {4, 4, 1, 1}}, {"stat", {4}}}))) {
    module.define("def conv(self, x):\n  return torch.conv2d(x, self.w)\n" + forwardWith(body));
    inlineCalls(module);
    graph = forwardOf(module);
    simplify(graph);
    numberSites(module);
    Module frozen = fuseConvBn(module);
    placements = placeRounding(frozen, settings, idleObservers());
  }
  const Placement& at(const std::string& op, size_t index = 0) const {
    return placements.bySite.at(nodesOf(graph, op).at(index)->i(key::site()));
  }
  // The methods of quantizers that forward calls, in order.
  std::string calls() const {
    return spaced(
        c10::fmap(nodesOf(graph, "prim::CallMethod"), [](Node* call) { return call->s(c10::attr::name); }));
  }

  Module module;
  GraphPtr graph;
  Placements placements;
};

const char* const kConvAndNorm =
    "return torch.batch_norm(self.conv(x), self.stat, None, self.stat, self.stat.exp(), self.training, 0.1, "
    "1e-3, False)";

TEST(NumberSites, TellsAllOpsOfAllMethodsApart) {
  const Module model = privateCopy(denseModel(inBranch("x.neg()", "x.neg()") + "return y"));
  numberSites(model);
  const Module copy = privateCopy(model);
  std::set<int64_t> sites;
  for (const Node* node : allNodes(copy)) {
    if (node->hasAttribute(key::site())) sites.insert(node->i(key::site()));
  }
  EXPECT_EQ(sites.size(), 6);  // view, transpose, size, gt, neg, neg
}

TEST(PlaceRounding, RoundsOnlyWhatWillBeReadAsUint8) {
  const Placed placed("y = self.conv(x)\nz = self.conv(y + torch.max_pool2d(y, 1))\nreturn z * x");
  EXPECT_EQ(placed.at("aten::conv2d").weight, (Shape{4, 4, 1, 1}));
  EXPECT_TRUE(placed.placements.layers.contains(placed.at("aten::conv2d").layer.value()));
  EXPECT_EQ(placed.at("aten::conv2d").operands.size(), 1);
  EXPECT_EQ(placed.at("aten::add").operands.size(), 2);
  EXPECT_TRUE(placed.at("aten::max_pool2d").operands.empty() && placed.at("aten::mul").operands.empty());
  EXPECT_FALSE(placed.at("aten::conv2d").foldsNorm);
  EXPECT_TRUE(Placed(kConvAndNorm).at("aten::conv2d").foldsNorm);
}

TEST(PlaceRounding, RoundsNothingOfALayerThatWillStayInFloat) {
  for (const Placed& placed :
       {Placed("return torch.conv2d(x, x)"),
        Placed("return self.conv(x)", SettingsMap({{"", Settings{.isFp16 = true}}}))}) {
    EXPECT_TRUE(placed.at("aten::conv2d").layer && placed.at("aten::conv2d").operands.empty());
    EXPECT_FALSE(placed.at("aten::conv2d").weight);
  }
}

TEST(InsertFakeQuantizers, RoundsInputsAndWeights) {
  Placed placed(inBranch("self.conv(x)") + "return y");
  const Module reference = privateCopy(placed.module);
  reference.attr("w").toTensor().copy_(roundedWeight(reference.attr("w").toTensor()));
  insertFakeQuantizers(placed.module, placed.placements, fixedQuantizers());
  EXPECT_EQ(placed.calls(), "forward forward round_weight");
  const at::Tensor x = images();
  EXPECT_TRUE(areClose(run(placed.module, x), run(reference, rounded(x))));
  EXPECT_TRUE(run(placed.module, x.slice(0, 1)).equal(x.slice(0, 1)));
}

TEST(InsertFakeQuantizers, GivesTheTrainingBranchTheQuantizersOfTheOther) {
  Placed placed("return self.conv(x.neg()) if self.training else self.conv(x)");
  insertFakeQuantizers(placed.module, placed.placements, fixedQuantizers());
  const auto calls = nodesOf(placed.graph, "prim::CallMethod");
  ASSERT_EQ(calls.size(), 6);
  const auto quantizer = [&](size_t i) {
    return findAttribute(placed.module, calls[i]->input(0)->node())->name;
  };
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(quantizer(i), quantizer(i + 3));
}

TEST(InsertFakeQuantizers, TellsTheFactoryTheBoundsOfAGate) {
  Placed placed("return torch.conv2d(x.sigmoid().transpose(2, 3), self.w)");
  std::set<std::optional<Interval>> bounds;
  QuantizerFactory factory = fixedQuantizers();
  factory.activation = [&](const std::string& path, const Settings& settings,
                           const std::optional<Interval>& known) {
    bounds.insert(known);
    return fixedQuantizers().activation(path, settings, known);
  };
  insertFakeQuantizers(placed.module, placed.placements, factory);
  EXPECT_EQ(bounds, (std::set<std::optional<Interval>>{std::nullopt, Interval(0, 1)}));
}

TEST(RemoveWeightQuantizers, LeavesTheOthersAndCountsTheNormsToFold) {
  for (const bool hasNorm : {false, true}) {
    Placed placed(hasNorm ? kConvAndNorm : "return self.conv(x)");
    insertFakeQuantizers(placed.module, placed.placements, fixedQuantizers());
    EXPECT_EQ(placed.calls(), hasNorm ? "forward forward round_folded" : "forward forward round_weight");
    removeWeightQuantizers(placed.module, placed.graph);
    EXPECT_EQ(placed.calls(), "forward forward");
    const Node* conv = firstOf(placed.graph, "aten::conv2d");
    EXPECT_EQ(argument(conv, "weight")->node()->kind(), prim::GetAttr);
    EXPECT_EQ(conv->i(key::normsToFold()), hasNorm ? 1 : 0);
  }
}

}  // namespace
}  // namespace jitquant::passes
