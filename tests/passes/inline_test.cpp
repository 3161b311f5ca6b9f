#include "passes/ir_test.h"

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

}  // namespace
}  // namespace jitquant::passes
