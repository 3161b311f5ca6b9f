#include "passes/canonicalize/interpolate_calls.h"
#include "passes/canonicalize/passes.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

const char* const kDense = "def forward(self, x):\n  return torch.linear(x, self.w)\n";

// Two instances of one class, under a container that is never called.
Module twoLayers(const std::string& source) {
  const Module layer = moduleWith({{"w", {4, 4}}}, kDense);
  Module list = moduleWith({});
  list.register_module("first", layer);
  list.register_module("second", layer.deepcopy());
  Module model = moduleWith({});
  model.register_module("layers", list);
  model.define(source);
  return model;
}

std::vector<std::string> pathsOf(const GraphPtr& graph, const std::string& op) {
  return c10::fmap(nodesOf(graph, op), pathOf);
}

TEST(InlineCalls, KeepsEachInstancesPathInsideBranchesToo) {
  Module original = twoLayers(R"(
def forward(self, x, deep: bool):
  y = self.layers.first.forward(x)
  if deep:
    y = self.layers.second.forward(y)
  return torch.relu(y)
)");
  Module model = privateCopy(original);
  inlineCalls(model);
  EXPECT_EQ(pathsOf(forwardOf(model), "aten::linear"),
            (std::vector<std::string>{"layers.first", "layers.second"}));
  EXPECT_EQ(pathsOf(forwardOf(model), "aten::relu"), std::vector<std::string>{""});
  EXPECT_EQ(nodesOf(forwardOf(original), "prim::CallMethod").size(), 2);
  const at::Tensor x = randn({3, 4});
  EXPECT_TRUE(areClose(model.forward({x, true}).toTensor(), original.forward({x, true}).toTensor()));
}

TEST(InlineCalls, GivesCopiesOfAMethodOneOrigin) {
  const Module model = privateCopy(twoLayers(R"(
def forward(self, x):
  return self.encode(self.layers.first.forward(x))
def encode(self, x):
  return self.layers.first.forward(x)
)"));
  inlineCalls(model);
  const auto inForward = nodesOf(forwardOf(model), "aten::linear");
  const auto inEncode = nodesOf(model.get_method("encode").graph(), "aten::linear");
  EXPECT_EQ(inForward.at(1)->s(key::origin()), inEncode.at(0)->s(key::origin()));
  EXPECT_NE(inForward.at(0)->s(key::origin()), inEncode.at(0)->s(key::origin()));
}

TEST(NameLayersByWeight, UsesTheChildThatOwnsTheWeight) {
  const Module model =
      privateCopy(twoLayers("def forward(self, x):\n  return torch.linear(x, self.layers.second.w)\n"));
  inlineCalls(model);
  nameLayersByWeight(model, forwardOf(model));
  EXPECT_EQ(pathsOf(forwardOf(model), "aten::linear"), std::vector<std::string>{"layers.second"});
}

TEST(NameLayersByWeight, LeavesALayerThatBorrowsAWeightFromOutside) {
  const Module model = privateCopy(twoLayers(forwardWith("return torch.linear(x, self.layers.second.w)")));
  firstOf(forwardOf(model), "aten::linear")->s_(key::path(), "head");
  nameLayersByWeight(model, forwardOf(model));
  EXPECT_EQ(pathsOf(forwardOf(model), "aten::linear"), std::vector<std::string>{"head"});
}

TEST(ReplaceInterpolateCall, TakesTheNearestAndBilinearModesOfTorchsFunction) {
  const auto opsFor = [](const std::string& mode,
                         const char* callee = "__torch__.torch.nn.functional.interpolate") {
    const GraphPtr graph = parse(R"(
graph(%x : Tensor):
  %none : NoneType = prim::Constant()
  %no : bool = prim::Constant[value=0]()
  %two : float = prim::Constant[value=2.]()
  %mode : str = prim::Constant[value=")" +
                                 mode + R"("]()
  %y : Tensor = prim::CallFunction(%none, %x, %none, %two, %mode, %none, %none, %no)
  return (%y))");
    Node* call = firstOf(graph, "prim::CallFunction");
    if (replaceInterpolateCall(call, callee)) {
      call->destroy();
      EXPECT_TRUE(areClose(run(graph, {images().fill_(3)}), randn({2, 4, 10, 12}).fill_(3)));
    }
    return ops(graph);
  };
  EXPECT_EQ(opsFor("nearest"), "__interpolate");
  EXPECT_EQ(opsFor("bilinear"), "upsample_bilinear2d");
  EXPECT_EQ(opsFor("bicubic"), "");
  EXPECT_EQ(opsFor("nearest", "__torch__.model.interpolate"), "");
}

}  // namespace
}  // namespace jitquant::passes
