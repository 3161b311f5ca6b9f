#include "passes/canonicalize/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

TEST(CheckFloatModel, NamesWhatIsWrong) {
  const auto refuses = [](const Module& model, const char* cause) {
    return fails(cause, [&] { checkFloatModel(model); });
  };
  Module model = denseModel("return torch.linear(x, self.a)");
  EXPECT_NO_THROW(checkFloatModel(model));
  EXPECT_TRUE(refuses(prepare(model, staticSettings(), idleObservers()), "already prepared"));
  EXPECT_TRUE(refuses(converted(model, fp16), "already quantized"));
  const Module rotating = denseModel("return x");
  insertCall(*forwardOf(rotating), jq::rotate, {{"x", forwardOf(rotating)->inputs()[1]}});
  EXPECT_TRUE(refuses(rotating, "it calls jitquant::rotate"));
  EXPECT_TRUE(refuses(denseModel("return torch.dropout(x, 0.5, True)"), "traced in training mode"));
  model.setattr("b", randn({1}).to(at::kMeta));
  EXPECT_TRUE(refuses(model, "'b' is on meta"));
}

TEST(CheckTrainableModel, AllowsTrainingModeAndNeedsParameters) {
  Module model = moduleWith({}), part = moduleWith({{"w", {2}}});
  EXPECT_TRUE(fails("no parameters", [&] { checkTrainableModel(model); }));
  part.train();
  model.register_module("part", part);
  EXPECT_NO_THROW(checkTrainableModel(model));
  EXPECT_TRUE(fails("'part' is in training mode", [&] { checkFloatModel(model); }));
}

}  // namespace
}  // namespace jitquant::passes
