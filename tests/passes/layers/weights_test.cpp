#include "passes/layers/weights.h"

#include "passes/records/op_table.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

std::string obstacleOf(const std::string& call, bool isObserved = true) {
  const GraphPtr graph = forwardOf(frozenDense("return " + call));
  Node* node = c10::filter(allNodes(graph), hasWeights).at(0)->s_(key::layerObserver(), "layer");
  if (!isObserved) node->removeAttribute(key::layerObserver());
  return obstacle(node) == nullptr ? "" : obstacle(node);
}

TEST(Obstacle, NamesWhatNoKernelTakes) {
  const std::map<std::string, std::string> reasons{
      {"torch.linear(x, self.a)", ""},
      {"torch.linear(x, self.a, x)", "its bias or geometry is not a constant"},
      {"torch.linear(x, self.a.double())", "its weight is not a dense float32 tensor"},
      {"torch.linear(x, self.bias)", "its weight is a vector or is empty"},
      {"torch.linear(x, self.a, self.b)", "its bias is not a float32 vector"},
      {"torch.gru_cell(x, x, self.c, x)", "its weights are not constants"},
      {"torch.gru(x, x, [self.c, self.c], False, 1, 0.5, True, False, False)", "it may apply dropout"},
      {"torch.embedding(self.table.half(), x)", "its weight is not a dense float32 matrix"},
      {"torch.embedding_bag(self.table, x, x)", "the model reads its results for training"}};
  for (const auto& [call, reason] : reasons) EXPECT_EQ(obstacleOf(call), reason) << call;
  EXPECT_EQ(obstacleOf("torch.linear(x, self.a)", /*isObserved=*/false), "its qconfig is None");
}

TEST(MatricesOf, PairsRecurrentWeightsWithTheirBiases) {
  const GraphPtr graph =
      forwardOf(frozenDense("return torch.lstm(x, [x, x], [self.a, self.c, self.bias, self.bias3, "
                            "self.table], True, 1, 0., False, False, False)"));
  Node* lstm = firstOf(graph, "aten::lstm");
  EXPECT_EQ(recurrentParameters(lstm).size(), 5);
  const auto rows = [](const Matrix& matrix) {
    return c10::str(matrix.weight.size(0), "+", matrix.bias ? matrix.bias->size(0) : 0);
  };
  EXPECT_EQ(spaced(c10::fmap(matricesOf(lstm), rows)), "8+8 24+24 10+0");
}

}  // namespace
}  // namespace jitquant::passes
