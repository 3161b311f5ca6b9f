#include "passes/fuse/passes.h"
#include "passes/quantize/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

// The ops after fusion, which must compute what the float ops between quantize and dequantize do.
std::string fusedOps(const std::string& body, const Chooser& choose = staticInt8) {
  const Lowering lowering(Stage::Rounded, convModel(body), choose);
  fusePatterns(lowering.graph, lowering.selection);
  const at::Tensor x = images();
  EXPECT_TRUE(
      areAlike(run(lowering.module, x), run(lower(lowering.plan, lowering.choices, /*debug=*/true), x)))
      << body;
  return mainOps(lowering.graph);
}

// Those that are left between two convolutions, of which the first gives `y`.
std::string fusedBetween(const std::string& expression) {
  const std::string all = fusedOps("y = self.conv(x)\nreturn self.conv(" + expression + ")");
  const std::string head = "Qquantize Qconv2d ", tail = "Qconv2d Qrestore_layout";
  if (!all.starts_with(head) || !all.ends_with(tail)) return all;
  const std::string rest = all.substr(head.size(), all.size() - head.size() - tail.size());
  return rest.substr(0, rest.rfind(' '));
}

TEST(FusePatterns, TakesAWholeEpilogueIntoAStaticLayer) {
  for (const char* epilogue :
       {"y", "y.relu()", "y.clamp(-1, 2)", "torch.leaky_relu(y, 0.25)", "(y.tanh() + x).relu()"})
    EXPECT_EQ(fusedBetween(epilogue), "") << epilogue;
}

TEST(FusePatterns, TakesTheGainsOfTheNextLayer) {
  const auto withGains = [](const Layer& layer) {
    auto format = std::get<StaticInt8>(staticInt8(layer));
    if (layer.source == InputSource::Activation) format.inputGains = randn({4});
    return format;
  };
  const Lowering lowering(Stage::Fused, convModel("return torch.conv2d(self.conv(x).tanh(), self.point)"),
                          withGains);
  EXPECT_EQ(mainOps(lowering.graph), "Qquantize Qconv2d Qconv2d Qrestore_layout");
  EXPECT_FALSE(isOmitted(firstOf(lowering.graph, "jitquant::conv2d"), "gains"));
  const at::Tensor x = images();
  EXPECT_TRUE(
      areClose(run(lowering.module, x), run(lower(lowering.plan, lowering.choices, /*debug=*/true), x)));
}

TEST(FusePatterns, GivesFollowersTheirKernels) {
  const std::map<std::string, std::string> kernels{
      {"(y + y.mT.mT).relu()", "Qrestore_layout mT mT Qadd"},
      {"torch.add(y, y, alpha=2).flip(0) - y", "Qapply_table Qrestore_layout flip Qsub"},
      {"torch.add(y, torch.max_pool2d(y, 1), alpha=2)", "Qmax_pool2d Qadd_scaled"},
      {"y * x", "Qmul"},
      {"torch.avg_pool2d(y, 1)", "Qavg_pool2d"},
      {"y.mean([2, 3], True)", "Qmean"},
      {"torch.upsample_bilinear2d(y, [5, 6], False)", "Qupsample_bilinear2d"},
      {"torch.group_norm(y, 2).relu()", "Qgroup_norm"},
      {"torch.prelu(y, self.one[0, :4])", "Qprelu"},
      {"torch.cat([y, x])", "Qcat"}};
  for (const auto& [expression, kernel] : kernels) EXPECT_EQ(fusedBetween(expression), kernel) << expression;
}

TEST(FusePatterns, PassesUint8On) {
  EXPECT_EQ(fusedBetween("torch.pad(y, [1, 1]).relu()"), "Qpad Qrelu");
  EXPECT_EQ(fusedBetween("y[:1].clamp(-1, 2)"), "slice clamp");
  EXPECT_EQ(fusedBetween("y[:y.size(0) - 1]"), "size sub slice");
  EXPECT_EQ(fusedOps("a, b = self.conv(x).chunk(2)\nreturn self.conv(a - b)"),
            "Qquantize Qconv2d chunk Qsub Qconv2d Qrestore_layout");
}

TEST(FusePatterns, GivesDynamicAndFp16LayersTheirEpilogues) {
  const std::string body = "return torch.gelu(torch.linear(x, self.square)) + x";
  EXPECT_EQ(fusedOps(body, dynamicInt8), "Qquantize_rows Qlinear_rows");
  EXPECT_EQ(fusedOps(body, fp16), "Qlinear_fp16");
  EXPECT_EQ(fusedOps(body, keepFloat), "linear gelu add");
}

TEST(FusePatterns, FusesInsideABranch) {
  EXPECT_EQ(fusedOps("z = self.conv(x)\n" + inBranch("self.conv(z).relu()") + "return y"),
            "Qquantize Qconv2d size gt Qconv2d Qrestore_layout");
}

}  // namespace
}  // namespace jitquant::passes
