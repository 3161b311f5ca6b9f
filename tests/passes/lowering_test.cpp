#include <algorithm>

#include "passes/ir_test.h"
#include "passes/pipeline.h"

namespace jitquant::passes {
namespace {

// The ops of a graph, without the namespace and without those that only restore weights or track orders.
std::string mainOps(const GraphPtr& graph) {
  std::istringstream words(ops(graph));
  std::string result;
  for (std::string word; words >> word;) {
    if (word.ends_with("pack") || word.ends_with("per_channel") || word.find("order") != std::string::npos)
      continue;
    result += (result.empty() ? "" : " ") + (word.starts_with("jitquant::") ? "Q" + word.substr(10) : word);
  }
  return result;
}

Module converted(const std::string& body, bool debug) {
  Module model = moduleWith({{"w", {4, 4, 3, 3}}, {"m", {5, 144}}}, R"(
def conv(self, x):
  return torch.conv2d(x, self.w, None, 1, 1)
def forward(self, x):
)" + body + "\n");
  return convert(prepare(model, idleObservers()), fixedScales(), debug, {});
}

std::string finalOps(const std::string& body) { return mainOps(forwardOf(converted(body, false))); }

const char* const kAnnotated = R"(
graph(%x : Tensor, %w : Tensor, %flag : bool):
  %none : NoneType = prim::Constant()
  %a : Tensor = aten::linear[scheme="static", scale0=0.5, zero_point0=3](%x, %w, %none)
  %b : Tensor = aten::relu(%a)
  %out : Tensor = prim::If(%flag)
    block0():
      %c : Tensor = aten::linear[scheme="static", scale0=0.25, zero_point0=0](%b, %w, %none)
      -> (%c)
    block1():
      %d : Tensor = aten::linear[scheme="static", scale0=0.5, zero_point0=3](%x, %w, %none)
      -> (%d)
  return (%out))";

TEST(InsertQuantDequant, RoundsInputsAndNotTheInsideOfAPattern) {
  const GraphPtr graph = parse(kAnnotated);
  insertQuantDequant(graph);
  EXPECT_EQ(mainOps(graph), "Qquantize Qdequantize linear relu Qquantize Qdequantize linear linear");

  const at::Tensor x = randn({3, 4}), w = randn({4, 4});
  const auto round = [](const at::Tensor& t, double scale, int zero) {
    return t.div(scale).round().clamp(-zero, 255 - zero).mul(scale);
  };
  const at::Tensor hidden = round(round(x, 0.5, 3).matmul(w.t()).relu(), 0.25, 0);
  EXPECT_TRUE(areClose(run(graph, {x, w, true}), hidden.matmul(w.t())));
}

TEST(InsertPrepack, RoutesWeightAndBiasThroughUnpack) {
  const GraphPtr graph = forwardOf(converted("  return self.conv(x)", true));
  const Node* conv = nodesOf(graph, "aten::conv2d").at(0);
  const Node* unpack = nodesOf(graph, "jitquant::conv2d_unpack").at(0);
  EXPECT_EQ(conv->input(1)->node()->input(0)->node(), unpack);
  EXPECT_EQ(conv->input(2)->node(), unpack);
}

TEST(FoldPrepack, KeepsOnePackedWeightForCopiesOfALayer) {
  const Module model = converted("  return self.conv(x)", false);
  EXPECT_TRUE(nodesOf(forwardOf(model), "jitquant::conv2d_prepack").empty());
  EXPECT_TRUE(model.hasattr("_packed_weight_0"));
  EXPECT_FALSE(model.hasattr("_packed_weight_1") || model.hasattr("w"));
}

TEST(Finalize, DropsAnnotations) {
  const GraphPtr graph = parse(kAnnotated);
  finalize(graph);
  EXPECT_TRUE(std::ranges::none_of(nodesOf(graph, "aten::linear"), &Node::hasAttributes));
}

TEST(Fuse, MakesOneOpOfEachPattern) {
  EXPECT_EQ(finalOps("  y = self.conv(x).relu()\n  return self.conv((self.conv(y) + y).relu())"),
            "Qconv2d Qconv2d Qconv2d Qrestore_layout");
  EXPECT_EQ(finalOps("  y = self.conv(x)\n  return self.conv((y + y).relu())"),
            "Qconv2d Qapply_table Qconv2d Qrestore_layout");
  EXPECT_EQ(finalOps("  y = self.conv(x)\n  return self.conv((y + torch.max_pool2d(y, 1)).relu())"),
            "Qconv2d Qmax_pool2d Qadd Qconv2d Qrestore_layout");
}

TEST(Fuse, PassesQuantizedValuesThrough) {
  EXPECT_EQ(finalOps("  return torch.linear(torch.max_pool2d(self.conv(x), 2).relu().flatten(1), self.m)"),
            "Qconv2d Qmax_pool2d Qrelu flatten Qlinear");
}

TEST(Fuse, KeepsAValueInFloatForAFloatUser) {
  EXPECT_EQ(finalOps("  y = self.conv(x)\n  return self.conv(y) * y"), "Qconv2d Qconv2d mul Qrestore_layout");
  EXPECT_EQ(finalOps("  return torch.max_pool2d(self.conv(x), 2)"), "Qconv2d max_pool2d Qrestore_layout");
}

TEST(FuseInputQuantization, KeepsAQuantizerThatLayersShare) {
  EXPECT_EQ(finalOps("  return self.conv(x) * self.conv(x)"),
            "Qquantize Qconv2d Qconv2d mul Qrestore_layout");
}

TEST(RestoreLayouts, GivesResultsTheStridesOfFloat) {
  Module model = converted("  return x + self.conv(x)", false);
  const at::Tensor x = randn({2, 4, 5, 6});
  for (const at::Tensor& input : {x, x.contiguous(at::MemoryFormat::ChannelsLast), x.transpose(2, 3)}) {
    EXPECT_EQ(model.forward({input}).toTensor().strides(), input.strides());
  }
}

}  // namespace
}  // namespace jitquant::passes
