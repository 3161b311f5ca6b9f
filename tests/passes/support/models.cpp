#include "passes/support/models.h"

#include "passes/pipeline.h"

namespace jitquant::passes {

Module convModel(const std::string& body) {
  return moduleWith(
      {{"w", {4, 4, 3, 3}}, {"point", {4, 4, 1, 1}}, {"m", {5, 144}}, {"square", {6, 6}}, {"one", {1, 6}}},
      "def conv(self, x):\n  return torch.conv2d(x, self.w, None, 1, 1)\n" + forwardWith(body));
}

Module denseModel(const std::string& body) {
  return moduleWith(
      {{"a", {8, 8}}, {"b", {8, 8}}, {"c", {24, 8}}, {"bias", {8}}, {"bias3", {24}}, {"table", {10, 8}}},
      "def heads(self, x):\n  return x.view(2, 5, 2, 4).transpose(1, 2)\n" + forwardWith(body));
}

Module frozenDense(const std::string& body) {
  Module model = fuseConvBn(denseModel(body));
  for (Node* layer : nodesOf(forwardOf(model), "aten::linear")) layer->s_(key::layerObserver(), "layer");
  return model;
}

GraphPtr after(const std::function<void(const Module&)>& pass, const std::string& body) {
  const Module model = frozenDense(body);
  const at::Tensor x = tokens(), want = run(model, x);
  pass(model);
  EXPECT_TRUE(areAlike(run(model, x), want)) << body;
  return forwardOf(model);
}

GraphPtr after(void (*pass)(const GraphPtr&), const std::string& body) {
  return after([&](const Module& model) { pass(forwardOf(model)); }, body);
}

std::string inBranch(const std::string& taken, const std::string& other) {
  return "y = " + taken + " if x.size(0) > 1 else " + other + "\n";
}

}  // namespace jitquant::passes
