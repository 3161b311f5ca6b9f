#include "passes/records/op_table.h"

#include <torch/csrc/jit/runtime/operator.h>

#include "passes/records/op_traits.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

testing::AssertionResult takes(Symbol op, const std::vector<const char*>& names) {
  const auto& overloads = torch::jit::getAllOperatorsFor(op);
  if (overloads.size() != 1 || !isOwnOperator(op))
    return testing::AssertionFailure() << op.toQualString() << " is not one of jitquant's operators";
  for (const char* name : names) {
    if (!overloads.front()->schema().argumentIndexWithName(name))
      return testing::AssertionFailure() << op.toQualString() << " has no argument " << name;
  }
  return testing::AssertionSuccess();
}

TEST(OpTable, NamesOnlyRegisteredOperators) {
  for (const OpRecord& record : allRecords()) {
    EXPECT_FALSE(torch::jit::getAllOperatorsFor(record.op).empty()) << record.op.toQualString();
    for (const Symbol op : {record.kernel, record.fp16Kernel, record.packing.prepack, record.packing.unpack})
      EXPECT_TRUE(op == Symbol() || takes(op, {})) << op.toQualString();
  }
}

TEST(OpTable, NamesArgumentsThatTheKernelsHave) {
  for (const OpRecord& record : allRecords()) {
    if (record.role == Role::Layer) {
      EXPECT_TRUE(takes(record.kernel, {"weight", "activation", "alpha", "residual"}));
      EXPECT_TRUE(takes(record.packing.prepack, {"weight", "scales", "zero_points", "bias"}));
      EXPECT_TRUE(takes(record.packing.unpack, {"packed"}));
    }
    if (record.role != Role::Layer && record.role != Role::Follower) continue;
    std::vector<const char*> names{"scale", "zero_point", "min", "max"};
    for (const auto& [tensor, scale, zeroPoint] : record.operands)
      names.insert(names.end(), {tensor, scale, zeroPoint});
    if (record.activates) names.insert(names.end(), {"activation", "alpha"});
    if (record.absentArgument != nullptr) names.push_back(record.absentArgument);
    EXPECT_TRUE(takes(record.kernel, names));
  }
}

// The graph lives as long as the test does.
class Records : public testing::Test {
 protected:
  Node* nodeFor(const std::string& expression) {
    return graphs_.emplace_back(forwardOf(frozenDense("return " + expression)))->outputs().front()->node();
  }

 private:
  std::vector<GraphPtr> graphs_;
};

TEST_F(Records, DependOnTheArguments) {
  EXPECT_EQ(findRecord(nodeFor("x + x"))->kernel, jq::add);
  EXPECT_EQ(findRecord(nodeFor("torch.add(x, x, alpha=2)"))->kernel, jq::add_scaled);
  EXPECT_TRUE(hasRole(nodeFor("x + 2"), Role::Float));
  EXPECT_TRUE(isPlainSum(nodeFor("x + x")));
  EXPECT_FALSE(isPlainSum(nodeFor("torch.add(x, x, alpha=2)")));
  EXPECT_EQ(boundsOf(nodeFor("x.clamp(-1, 2)")).max, 2);
  for (const char* other :
       {"x.clamp(2, -1)", "x.clamp(0, x.size(0))", "x.size(0) + 2", "x.relu_()", "x.sin()"})
    EXPECT_EQ(findRecord(nodeFor(other)), nullptr) << other;
}

TEST_F(Records, GiveAKernelOnlyTheFormsThatItTakes) {
  const std::vector<std::pair<const char*, const char*>> takenAndRefused{
      {"x * x", "x * 2"},
      {"x.mean([-1, -2])", "x.mean([1, 2])"},
      {"x.mean([2, 3])", "x.mean([2, 3], dtype=7)"},
      {"torch.pad(x, [1, 1], 'reflect')", "torch.pad(x, [1, 1], 'constant', 1.)"},
      {"torch.cat([x, x])", "torch.cat(x.chunk(2))"},
      {"torch.conv2d(x, x)", "torch.conv2d(x, x, None, [1], 'same')"},
      {"torch.upsample_bilinear2d(x, None, False, [2., 2.])",
       "torch.upsample_bilinear2d(x, [4, 4], False, 2., 2.)"},
      {"torch.batch_norm(x, None, None, x, x, False, 0., 0., False)",
       "torch.batch_norm(x, None, None, None, None, True, 0., 0., False)"},
      {"torch.instance_norm(x, None, None, None, None, True, 0., 0., False)",
       "torch.instance_norm(x, None, None, x, x, False, 0., 0., False)"}};
  const auto hasKernel = [&](const char* expression) {
    const OpRecord* record = findRecord(nodeFor(expression));
    return record != nullptr && record->hasKernel();
  };
  for (const auto& [taken, refused] : takenAndRefused) {
    EXPECT_TRUE(hasKernel(taken)) << taken;
    EXPECT_FALSE(hasKernel(refused)) << refused;
  }
}

TEST_F(Records, PassOnlyPlainFormsThrough) {
  EXPECT_TRUE(hasRole(nodeFor("x.view([-1])"), Role::PassThrough) &&
              hasRole(nodeFor("x.repeat_interleave(2)"), Role::PassThrough));
  EXPECT_FALSE(findRecord(nodeFor("x.repeat_interleave(x)")));
  EXPECT_TRUE(findRecord(nodeFor("torch.elu(x, 2)"))->isStaticActivation());
  EXPECT_FALSE(findRecord(nodeFor("torch.elu(x, 1, 2)"))->isStaticActivation());
}

TEST_F(Records, GiveTheSlopesOfOpsThatMagnifyRounding) {
  Node* product = nodeFor("x * x");
  setParams({product, 1}, {0.5, 55});
  EXPECT_EQ(findRecord(product)->slope(product, 0), 100);
  EXPECT_EQ(findRecord(product)->slope(product, 1), INFINITY);
  Node* norm = nodeFor(
      "torch.batch_norm(x, self.bias * 0 + 6, None, self.bias, self.bias * 0 + 3, False, 0., 1., False)");
  EXPECT_EQ(findRecord(norm)->slope(norm, 0), 3);
}

TEST_F(Records, TellLayersQueriesAndPieces) {
  Node* lookup = nodeFor("torch.embedding(self.table, x)");
  EXPECT_TRUE(hasWeights(lookup));
  EXPECT_EQ(dataInput(lookup), 1);
  EXPECT_EQ(layerKindOf(aten::conv1d), LayerKind::Convolution);
  EXPECT_FALSE(layerKindOf(aten::matmul) || isElementwise(aten::matmul));
  EXPECT_EQ(convolutionRecord(3, /*isTransposed=*/true).op, aten::conv_transpose3d);
  Node* expand = nodeFor("x.expand_as(x)");
  EXPECT_TRUE(readsOnlyShape({expand, 1}));
  EXPECT_FALSE(readsOnlyShape({expand, 0}));
  EXPECT_TRUE(resultsOf(nodeFor("x.chunk(2)")).empty());
  EXPECT_EQ(resultsOf(firstOf(forwardOf(denseModel("a, b = x.chunk(2)\nreturn a")), "aten::chunk")).size(),
            2);
  EXPECT_TRUE(traitsOf(nodeFor("x @ x")).isOtherProduct);
  EXPECT_FALSE(traitsOf(lookup).isOtherProduct);
}

}  // namespace
}  // namespace jitquant::passes
