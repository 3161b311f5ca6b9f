#include "passes/layers/list_layers.h"

#include "passes/canonicalize/passes.h"
#include "passes/ir/attribute_names.h"
#include "passes/observe/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

// What listLayers says of a frozen model, whose activations all have the range that `read` gives.
struct Listing {
  explicit Listing(const Module& model, const RangeReader& read = fixedRange) : module(fuseConvBn(model)) {
    const ObservedLayers observed = insertObservers(module, staticSettings(), idleObservers());
    for (const GraphPtr& graph : graphsOf(module)) removeObservers(module, graph, observed);
    const Module observers = module.attr(kObservers).toModule();
    layers = listLayers(module, observers, observed, annotateRanges(module, observers, read));
  }
  Node* node(const std::string& op, size_t index = 0) const {
    return nodesOf(forwardOf(module), op).at(index);
  }

  Module module;
  std::vector<Layer> layers;
};

TEST(AnnotateRanges, ReadsEachObserverOnce) {
  const Module model = privateCopy(denseModel("return x * x.neg()"));
  Node *neg = firstOf(forwardOf(model), "aten::neg"), *mul = firstOf(forwardOf(model), "aten::mul");
  neg->s_(key::observer(0), "seen");
  mul->s_(key::observer(0), "unseen")->s_(key::observer(1), "seen");
  Module observers = moduleWith({});
  observers.register_module("seen", moduleWith({{"low", {1}}}));
  observers.register_module("unseen", moduleWith({}));
  int reads = 0;
  const Ranges ranges = annotateRanges(model, observers, [&](const Module& observer) {
    ++reads;
    return observer.hasattr("low") ? fixedRange(observer) : "no data";
  });
  EXPECT_EQ(reads, 2);
  EXPECT_EQ(std::get<std::string>(ranges.at("unseen")), "no data");
  EXPECT_TRUE(paramsOf({neg, 0}) == kFixedParams && paramsOf({mul, 1}) == kFixedParams);
  EXPECT_FALSE(paramsOf({mul, 0}));
}

TEST(ListLayers, PutsLayersBeforeRecurrentOpsAndTables) {
  const Module model = denseModel(R"(
  y = torch.embedding(self.table, x.argmax(-1))
  y = torch.gru_cell(y[0], y[1], self.c, self.c, self.bias3, None)
  return torch.linear(y, self.a, self.bias) if x.size(0) > 1 else y)");
  const Listing listing(model);
  const auto describe = [](const Layer& layer) { return c10::str(layer.id, ":", layer.op); };
  ASSERT_EQ(spaced(c10::fmap(listing.layers, describe)), "0:linear 1:gru_cell 2:gru_cell 3:embedding");
  EXPECT_EQ(layerIdsOf(listing.node("aten::gru_cell")), (std::vector<int64_t>{1, 2}));
  const Layer& linear = listing.layers[0];
  EXPECT_TRUE(linear.weight.equal(model.attr("a").toTensor()) &&
              linear.bias->equal(model.attr("bias").toTensor()));
  EXPECT_TRUE(linear.input == kFixedParams);
  EXPECT_FALSE(linear.whyFloat || listing.layers[1].input || listing.layers[2].bias);
  EXPECT_TRUE(listing.layers[1].observer._ivalue() == listing.layers[2].observer._ivalue());
}

TEST(ListLayers, CountsCopiesInOtherMethodsOnce) {
  const Listing listing(convModel("return self.conv(x)"));
  EXPECT_EQ(listing.layers.size(), 1);
  EXPECT_EQ(layerIdsOf(listing.node("aten::conv2d")), std::vector<int64_t>{0});
}

TEST(ListLayers, FindsTwinsAndProducers) {
  const Listing listing(denseModel(R"(
  y = torch.linear(torch.linear(x, self.a).relu(), self.a, self.bias)
  return torch.linear(y, self.a) + y)"));
  EXPECT_EQ(c10::fmap(listing.layers, [](const Layer& layer) { return layer.twin; }),
            (std::vector<size_t>{0, 1, 0}));
  EXPECT_EQ(c10::fmap(listing.layers, [](const Layer& layer) { return layer.producer; }),
            (std::vector<std::optional<size_t>>{std::nullopt, 0, std::nullopt}));
}

TEST(ListLayers, GivesNoProducerThatAnotherMethodRunsAlone) {
  EXPECT_FALSE(Listing(convModel("return torch.conv2d(self.conv(x), self.point)")).layers.at(1).producer);
}

TEST(ListLayers, SaysWhyALayerStaysInFloat) {
  const Listing listing(convModel("return torch.linear(torch.linear(self.conv(x), self.square), x)"),
                        [](const Module&) { return "no data"; });
  ASSERT_EQ(listing.layers.size(), 2);
  EXPECT_EQ(listing.layers[0].whyFloat, "no data");
  EXPECT_FALSE(listing.layers[1].whyFloat || listing.layers[1].input);
  EXPECT_EQ(listing.node("aten::linear", 1)->s(key::obstacle()), "its weight is not a constant");
  EXPECT_TRUE(layerIdsOf(listing.node("aten::linear", 1)).empty());
}

}  // namespace
}  // namespace jitquant::passes
