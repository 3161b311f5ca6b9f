#include "passes/analysis/tensor_facts.h"

#include "passes/analysis/stored_values.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

// Of the result, with `y` the result of a quantized linear layer of rank 2.
TensorFacts factsOf(const std::string& body) {
  const GraphPtr graph = forwardOf(frozenDense("y = torch.linear(x.reshape(10, 8), self.a)\n" + body));
  return Facts(graph)[graph->outputs().front()];
}

TEST(Facts, FollowRanks) {
  const std::map<std::string, std::optional<int64_t>> ranks{
      {"return x", std::nullopt},
      {"return y", 2},
      {"return y.unsqueeze(0).transpose(0, 1)", 3},
      {"return y[0]", 1},
      {"return y + x.view(1, 10, 8)", 3},
      {"return y + x", std::nullopt},
      {"return torch.embedding(self.table, y.long())", 3},
      {"a, b = y.chunk(2)\nreturn b", 2},
      {"y.unsqueeze_(0)\nreturn y", std::nullopt},
      {inBranch("y.relu()", "y") + "return y", 2},
      {inBranch("y[0]", "y") + "return y", std::nullopt}};
  for (const auto& [body, rank] : ranks) EXPECT_EQ(factsOf(body).rank, rank) << body;
}

TEST(Facts, KnowFloat32OnlyWhereItIsCertain) {
  for (const char* result : {"y", "y.relu().t() * 2", "y + self.bias", "y.softmax(-1)", "y.add_(x)"})
    EXPECT_TRUE(factsOf(std::string("return ") + result).isFloat32) << result;
  for (const char* result : {"x", "y + x", "y.double()", "y + self.bias.double()", "y.mean([0], dtype=7)"})
    EXPECT_FALSE(factsOf(std::string("return ") + result).isFloat32) << result;
  EXPECT_TRUE(factsOf(inBranch("y.relu()", "y") + "return y").isFloat32);
  EXPECT_FALSE(factsOf(inBranch("y") + "return y").isFloat32);
}

TEST(Facts, NameTheFinestLayerBeforeATensor) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %w : Tensor, %flag : bool):
  %int8 : Tensor = aten::linear[layer_observer="a", scheme="dynamic"](%x, %w, %w)
  %half : Tensor = aten::linear[layer_observer="b", scheme="fp16"](%int8, %w, %w)
  %plain : Tensor = aten::linear(%half, %w, %w)
  %both : Tensor = aten::mul(%int8, %half)
  %sizes : int[] = aten::size(%int8)
  %shaped : Tensor = aten::view(%x, %sizes)
  %either : Tensor = prim::If(%flag)
    block0():
      -> (%x)
    block1():
      -> (%int8)
  return (%either))");
  Facts facts(graph);
  const auto from = [&](Source source) {
    return tensorsWhere(graph, [&](Value* value) { return facts[value].source == source; });
  };
  EXPECT_EQ(from(Source::Int8), "int8 either");
  EXPECT_EQ(from(Source::Fp16), "half both");
  facts.inherit(named(graph, "plain"), named(graph, "int8"));
  EXPECT_EQ(from(Source::Int8), "int8 plain either");
}

TEST(Facts, LearnADtypeFromALayerThatHasRun) {
  const Module model = denseModel(R"(
  early = x.neg()
  y = torch.linear(x, self.a) if x.size(0) > 1 else x
  middle = x.abs()
  z = torch.linear(x, self.b)
  return early + middle + y + z + x.exp())");
  const GraphPtr graph = forwardOf(model);
  StoredValues stored(model, graph);
  const Facts facts(graph, &stored);
  const Value* x = graph->inputs()[1];
  EXPECT_TRUE(facts.isFloat32At(x, firstOf(graph, "aten::exp")));
  EXPECT_FALSE(facts.isFloat32At(x, firstOf(graph, "aten::neg")));
  EXPECT_FALSE(facts.isFloat32At(x, firstOf(graph, "aten::abs")));
  EXPECT_FALSE(Facts(graph).isFloat32At(x, firstOf(graph, "aten::exp")));
}

}  // namespace
}  // namespace jitquant::passes
