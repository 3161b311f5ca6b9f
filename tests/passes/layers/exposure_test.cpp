#include "passes/layers/exposure.h"

#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

// Of `result`, where `y` comes from a layer and `z` from a norm.
std::optional<Exposure> exposureOf(const std::string& result) {
  const Module model =
      fuseConvBn(denseModel("y = torch.linear(x, self.a)\nz = torch.layer_norm(y, [8])\nreturn " + result));
  const GraphPtr graph = forwardOf(model);
  const Exposures exposures = findExposures(graph);
  const auto found = exposures.find(graph->outputs().front());
  return found == exposures.end() ? std::nullopt : std::optional(found->second);
}

TEST(FindExposures, FollowsTheInputUpToANormOrATable) {
  for (const char* result : {"x", "(x.flatten(1) - 2) * 3", "torch.cat([z, x])", "x if x.size(0) > 1 else z"})
    EXPECT_EQ(exposureOf(result), Exposure::Direct) << result;
  for (const char* result : {"y.relu()", "x + z", "y * z", "x * y"})
    EXPECT_EQ(exposureOf(result), Exposure::Indirect) << result;
  for (const char* result :
       {"z", "torch.linear(z, self.a)", "z * (x > 0)", "torch.embedding(self.table, x.argmax(-1))"})
    EXPECT_EQ(exposureOf(result), Exposure::Shielded) << result;
  EXPECT_EQ(exposureOf("torch.ones(x.size(0))"), std::nullopt);
}

}  // namespace
}  // namespace jitquant::passes
