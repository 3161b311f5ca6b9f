#include "passes/ir/copy_without.h"
#include "passes/ir/deep_copy.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

TEST(PrivateCopy, SharesNeitherGraphsNorTensors) {
  const Module original = denseModel("return x + self.bias"), copy = privateCopy(original);
  const at::Tensor x = tokens(), want = run(original, x);
  EXPECT_TRUE(run(copy, x).equal(want));
  EXPECT_EQ(graphsOf(copy).size(), 2);
  copy.attr("bias").toTensor().zero_();
  forwardOf(copy)->block()->replaceOutput(0, forwardOf(copy)->inputs()[1]);
  EXPECT_TRUE(run(original, x).equal(want));
}

TEST(EmptyModuleLike, TakesAttributesAndMethodsOneByOne) {
  const Module original = denseModel("return x + self.bias");
  Module copy = emptyModuleLike(original);
  EXPECT_TRUE(copy.num_slots() == 0 && functionsOf(copy).empty());
  const at::Tensor x = tokens(), bias = randn({8});
  copyAttribute(original, copy, "bias", bias);
  copyMethods(original, copy);
  EXPECT_EQ(copy.parameters().size(), 1);
  EXPECT_EQ(functionsOf(copy).size(), 2);
  EXPECT_TRUE(run(copy, x).equal(x.add(bias)));
}

TEST(CopyWithout, DropsOnlyTheNamedAttributes) {
  const Module original = denseModel("return x + self.bias"), copy = copyWithout(original, {"a"});
  EXPECT_FALSE(copy.hasattr("a"));
  EXPECT_TRUE(copy.hasattr("b") && original.hasattr("a"));
  const at::Tensor x = tokens();
  EXPECT_TRUE(run(copy, x).equal(run(original, x)));
}

TEST(DeepCopy, KeepsViewsTogether) {
  const at::Tensor whole = randn({3, 4});
  const auto copies = deepCopy(std::vector{whole, whole[1]}).toTensorVector();
  EXPECT_TRUE(copies[0].equal(whole) && copies[1].equal(whole[1]));
  EXPECT_TRUE(identityOf(copies[1]) == identityOf(copies[0][1]));
  EXPECT_FALSE(copies[0].is_alias_of(whole));
}

TEST(FindAttribute, FollowsNodesAndPaths) {
  Module model = moduleWith({});
  model.register_module("inner", moduleWith({{"w", {2}}}));
  model.define(forwardWith("return x + self.inner.w"));
  const auto reads = nodesOf(forwardOf(model), "prim::GetAttr");
  EXPECT_EQ(findSubmodule(model, reads.at(0)->output()).value().path, "inner");
  EXPECT_FALSE(findSubmodule(model, reads.at(1)->output()));
  EXPECT_EQ(findAttribute(model, reads.at(1)).value().path(), "inner.w");
  EXPECT_EQ(findAttribute(model, "inner.w").value().owner.path, "inner");
  EXPECT_FALSE(findAttribute(model, "inner.b") || findAttribute(model, "inner.w.b"));
}

}  // namespace
}  // namespace jitquant::passes
