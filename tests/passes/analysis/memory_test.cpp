#include "passes/analysis/fresh_results.h"
#include "passes/analysis/hidden_strides.h"
#include "passes/analysis/mutable_attributes.h"
#include "passes/analysis/shared_uses.h"
#include "passes/analysis/stored_values.h"
#include "passes/analysis/writes.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

std::string namesIn(const GraphPtr& graph, const std::unordered_set<const Value*>& values) {
  return tensorsWhere(graph, [&](Value* value) { return values.contains(value); });
}

const char* const kWrites = R"(
graph(%x : Tensor, %flag : bool):
  %a : Tensor = aten::neg(%x)
  %view : Tensor = aten::t(%a)
  %b : Tensor = aten::abs(%a)
  %out : Tensor = prim::If(%flag)
    block0():
      %same : Tensor = aten::relu_(%view)
      %c : Tensor = aten::mul(%b, %a)
      -> (%c)
    block1():
      %d : Tensor = aten::mul(%b, %x)
      -> (%d)
  %e : Tensor = aten::mul(%b, %x)
  return (%out))";

TEST(WrittenTensors, IncludeAliasesOfAWriteInABranch) {
  const GraphPtr graph = parse(kWrites);
  EXPECT_EQ(namesIn(graph, writtenTensors(graph)), "a view same");
}

TEST(WrittenTensors, IncludeOnlyStatisticsThatANormUpdates) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %mean : Tensor):
  %none : NoneType = prim::Constant()
  %yes : bool = prim::Constant[value=1]()
  %eps : float = prim::Constant[value=0.1]()
  %a : Tensor = aten::neg(%x)
  %b : Tensor = aten::instance_norm(%a, %none, %none, %none, %none, %yes, %eps, %eps, %yes)
  %c : Tensor = aten::neg(%b)
  %d : Tensor = aten::instance_norm(%c, %none, %none, %mean, %mean, %yes, %eps, %eps, %yes)
  %e : Tensor = aten::neg(%d)
  return (%e))");
  EXPECT_FALSE(mayWriteBetween(named(graph, "a")->node(), named(graph, "c")->node()));
  EXPECT_TRUE(mayWriteBetween(named(graph, "c")->node(), named(graph, "e")->node()));
}

TEST(RemoveUnusedOps, KeepsWritesAndBranches) {
  const GraphPtr graph = parse(kWrites);
  graph->eraseOutput(0);
  removeUnusedOps(graph);
  EXPECT_EQ(ops(graph), "neg t abs relu_ mul mul");
}

TEST(RemoveUnusedOps, KeepsAnAssignmentToAnAttribute) {
  const GraphPtr graph = forwardOf(moduleWith({{"a", {4}}}, forwardWith("self.a = x.neg()\nreturn x")));
  removeUnusedOps(graph);
  EXPECT_EQ(count(graph, "prim::SetAttr"), 1);
}

TEST(SharedUses, ShareOnlyWhatIsEqualUnchangedAndInScope) {
  const auto insertions = [](const char* name, const std::vector<int>& settings) {
    const GraphPtr graph = parse(kWrites);
    SharedUses<int> shared(graph);
    const auto uses = named(graph, name)->uses();
    for (size_t i = 0; i < uses.size(); ++i)
      shared.route(uses[i], settings.at(i),
                   [&](Value* value) { return insertAten(*graph, aten::sin, {value}); });
    graph->lint();
    return count(graph, "aten::sin");
  };
  EXPECT_EQ(insertions("x", {0, 0, 0}), 1);
  EXPECT_EQ(insertions("x", {0, 1, 0}), 2);
  EXPECT_EQ(insertions("a", {0, 0, 0}), 3);
  EXPECT_EQ(insertions("b", {0, 0, 0}), 3);
}

TEST(TensorsWithHiddenStrides, ReachOnlyOpsThatIgnoreStrides) {
  const GraphPtr graph = parse(R"(
graph(%x : Tensor, %flag : bool):
  %a : Tensor = aten::neg(%x)
  %either : Tensor = prim::If(%flag)
    block0():
      %view : Tensor = aten::t(%a)
      -> (%view)
    block1():
      -> (%a)
  %asked : Tensor = aten::neg(%x)
  %strides : int[] = aten::stride(%asked)
  %product : Tensor = aten::matmul(%either, %asked)
  %out : Tensor = aten::relu(%product)
  return (%out, %strides))");
  EXPECT_EQ(namesIn(graph, tensorsWithHiddenStrides(graph)), "a either view");
}

TEST(StoredValues, EvaluateWhatNoInputReaches) {
  const Module model = moduleWith({{"a", {4, 4}}, {"b", {4}}});
  const GraphPtr graph = parse(model, R"(
graph(%self, %x : Tensor):
  %a : Tensor = prim::GetAttr[name="a"](%self)
  %t : Tensor = aten::t(%a)
  %mixed : Tensor = aten::mul(%t, %x)
  %b : Tensor = prim::GetAttr[name="b"](%self)
  %written : Tensor = aten::relu_(%b)
  %none : NoneType = prim::Constant()
  %noise : Tensor = aten::bernoulli(%a, %none)
  return (%mixed))");
  StoredValues stored(model, graph);
  EXPECT_EQ(tensorsWhere(graph, [&](Value* value) { return stored.contains(value); }), "a t");
  EXPECT_TRUE(stored.tensor(named(graph, "t")).value().equal(model.attr("a").toTensor().t()));
  EXPECT_FALSE(stored.tensor(named(graph, "mixed")));
}

TEST(MutableAttributes, AreThoseAssignedWrittenOrSharingMemory) {
  const auto changedBy = [](const std::string& body) {
    Module model = moduleWith({{"a", {4}}, {"b", {4}}});
    model.register_buffer("part", model.attr("a").toTensor().slice(0, 2));
    model.define(forwardWith(body + "\nreturn self.a.sum() + self.b.sum() + self.part.sum()"));
    return spaced(
        c10::fmap(mutableAttributes(privateCopy(model)), [](const Attribute& a) { return a.path(); }));
  };
  EXPECT_EQ(changedBy("x.relu_()"), "");
  EXPECT_EQ(changedBy("self.b = x"), "b");
  EXPECT_EQ(changedBy("if x.dim() > 1:\n  self.a[0].zero_()"), "a part");
  EXPECT_EQ(changedBy("x = torch.batch_norm(x, None, None, self.b, self.b, True, 0.1, 1e-3, False)"), "b");
}

TEST(SourcesOfFreshResults, AreWhatMakesAReturnedTensorFromAttributes) {
  const GraphPtr graph = parse(moduleWith({{"a", {4, 4}}}), R"(
graph(%self, %x : Tensor):
  %a : Tensor = prim::GetAttr[name="a"](%self)
  %fresh : Tensor = aten::neg(%a)
  %view : Tensor = aten::t(%fresh)
  %inner : Tensor = aten::abs(%a)
  %mixed : Tensor = aten::mul(%inner, %x)
  return (%view, %mixed))");
  const auto sources = sourcesOfFreshResults(graph, {});
  const auto isSource = [&](Value* value) {
    return value != named(graph, "x") && sources.contains(value->node());
  };
  EXPECT_EQ(tensorsWhere(graph, isSource), "a fresh");
  EXPECT_TRUE(sourcesOfFreshResults(graph, {named(graph, "a")}).empty());
}

}  // namespace
}  // namespace jitquant::passes
