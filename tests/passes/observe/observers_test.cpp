#include "passes/canonicalize/passes.h"
#include "passes/ir/attribute_names.h"
#include "passes/observe/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

// The ops whose results an activation observer watches, in order. "input" is the method's input.
std::string observedAfter(const std::string& body) {
  Module model = moduleWith({{"w", {4, 4, 1, 1}}, {"m", {4, 4}}, {"stat", {4}}});
  model.register_module(
      "conv", moduleWith({{"w", {4, 4, 1, 1}}}, "def forward(self, x):\n  return torch.conv2d(x, self.w)"));
  model.register_module("skipped", model.attr("conv").toModule().deepcopy());
  model.register_module("act", moduleWith({}, "def forward(self, x):\n  return torch.relu_(x)"));
  model.define("def forward(self, x):\n" + body + "\n");
  const Module prepared = prepare(model, staticSettings(), idleObservers());

  std::string names;
  for (const Node* call : nodesOf(forwardOf(prepared), "prim::CallMethod")) {
    if (call->inputs().size() != 2 || !call->input(0)->node()->s(c10::attr::name).starts_with("activation"))
      continue;
    const Symbol source = call->input(1)->node()->kind();
    names +=
        std::string(names.empty() ? "" : " ") + (source == prim::Param ? "input" : source.toUnqualString());
  }
  return names;
}

TEST(InsertObservers, SkipsValuesInsideAPatternThatSpansModules) {
  EXPECT_EQ(observedAfter("  return self.conv.forward(self.act.forward(self.conv.forward(x)))"),
            "input relu");
  EXPECT_EQ(observedAfter("  return self.conv.forward(torch.hardtanh_(self.conv.forward(x), 0., 6.))"),
            "input hardtanh");
  EXPECT_EQ(observedAfter("  return torch.linear(self.act.forward(torch.linear(x, self.m)), self.m)"),
            "input relu");
  EXPECT_EQ(observedAfter(R"(
  assert x.dim() == 4
  y = torch.batch_norm(self.conv.forward(x), None, None, self.stat, self.stat.abs(), False, 0.1, 1e-3, False)
  return self.conv.forward(self.act.forward(y)))"),
            "input relu");
}

TEST(InsertObservers, SkipsValuesInsideAddPatterns) {
  EXPECT_EQ(
      observedAfter("  y = self.conv.forward(x)\n  y += x\n  return self.conv.forward(self.act.forward(y))"),
      "input relu");
  EXPECT_EQ(observedAfter("  return self.conv.forward(self.act.forward(x.sin() + x.cos()))"), "sin cos relu");
}

TEST(InsertObservers, ObservesAValueWithAnotherUser) {
  EXPECT_EQ(
      observedAfter(
          "  y = self.conv.forward(x)\n  return self.conv.forward(torch.relu(y)), self.conv.forward(y)"),
      "input relu conv2d");
}

TEST(InsertObservers, SkipsPassThroughOps) {
  EXPECT_EQ(
      observedAfter("  return self.conv.forward(torch.max_pool2d(self.conv.forward(x), 2).transpose(2, 3))"),
      "input transpose");
}

TEST(InsertObservers, SharesAnObserverUnlessTheValueChanges) {
  EXPECT_EQ(observedAfter("  return self.conv.forward(x), torch.conv2d(x, self.w)"), "input");
  EXPECT_EQ(observedAfter("  y = self.conv.forward(x)\n  x.mul_(9)\n  return y, self.conv.forward(x)"),
            "input input");
}

TEST(InsertObservers, LeavesFloatModulesAlone) {
  EXPECT_EQ(observedAfter("  return self.conv.forward(self.skipped.forward(x))"), "conv2d");
}

TEST(InsertObservers, ListsTheLayersAndTellsTheFactoryTheirWindows) {
  Module model = privateCopy(convModel(inBranch("torch.conv2d(x, self.w, None, 2, 1)") +
                                       "return torch.linear(y.flatten(1), self.m[:, :36])"));
  inlineCalls(model);
  simplify(forwardOf(model));
  const at::Tensor x = images(), want = run(model, x);
  std::set<Window> windows;
  ObserverFactory factory = idleObservers();
  factory.layer = [&](const LayerInfo& layer, const Window& window) {
    windows.insert(window);
    return idleObservers().layer(layer, window);
  };
  EXPECT_EQ(insertObservers(model, SettingsMap({{"", Settings{}}}), factory).size(), 3);
  EXPECT_TRUE(windows.contains({}) && windows.contains({{3, 3}, {2, 2}, {1, 1}, {1, 1}}));
  // Both layers and the input of the static one, each with its begin and commit.
  EXPECT_EQ(count(forwardOf(model), "prim::CallMethod"), 9);
  EXPECT_TRUE(run(model, x).equal(want));
}

TEST(RemoveObservers, LeavesTheirNamesOnTheOps) {
  const Module prepared =
      prepare(moduleWith({{"w", {4, 4}}}, "def forward(self, x):\n  return torch.linear(x, self.w)"),
              staticSettings(), idleObservers());
  removeObservers(prepared, forwardOf(prepared), loadLayers(prepared));
  EXPECT_TRUE(nodesOf(forwardOf(prepared), "prim::CallMethod").empty());
  const Node* linear = nodesOf(forwardOf(prepared), "aten::linear").at(0);
  EXPECT_EQ(linear->s(key::layerObserver()), "layer0");
  EXPECT_EQ(linear->s(key::observer(0)), "activation1");
}

TEST(RemoveObservers, GivesALayerBackItsPath) {
  const Module prepared = prepare(denseModel(inBranch("torch.linear(x, self.a)") + "return y"),
                                  staticSettings(), idleObservers());
  Node* linear = firstOf(forwardOf(prepared), "aten::linear");
  linear->removeAttribute(key::path());
  removeObservers(prepared, forwardOf(prepared), {{"layer0", {"saved", {}}}});
  EXPECT_EQ(pathOf(linear), "saved");
  EXPECT_EQ(linear->input(0), forwardOf(prepared)->inputs()[1]);
}

TEST(MarkFloatOps, FollowsPaths) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %y : Tensor = aten::relu[path="kept"](%x)
  %z : Tensor = aten::tanh[path="other"](%y)
  return (%z))");

  markFloatOps(graph, SettingsMap({{"", Settings{}}, {"kept", std::nullopt}}));
  EXPECT_TRUE(staysFloat(nodesOf(graph, "aten::relu").at(0)));
  EXPECT_FALSE(staysFloat(nodesOf(graph, "aten::tanh").at(0)));
}

}  // namespace
}  // namespace jitquant::passes
