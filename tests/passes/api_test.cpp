#include <jitquant/quantize.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cmath>
#include <filesystem>

#include "passes/ir/attribute_names.h"
#include "passes/quantize/passes.h"
#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

constexpr Options kEveryLayer{.everyLayer = true};

Module convThenLinear() {
  Module model = moduleWith({});
  model.register_module("conv", moduleWith({{"w", {16, 4, 3, 3}}},
                                           "def forward(self, x):\n  return torch.conv2d(x, self.w).relu()"));
  model.register_module("head",
                        moduleWith({{"w", {8, 64}}, {"b", {8}}},
                                   "def forward(self, x):\n  return torch.linear(x, self.w, self.b)"));
  model.define("def forward(self, x):\n  return self.head.forward(self.conv.forward(x).flatten(1))\n");
  return model;
}

std::string schemesOf(const Module& quantized) {
  std::string schemes;
  for (const auto& note : quantized.attr(kLayerNotes).to<LayerNotes>().vec())
    schemes += note.at("path") + ":" + note.at("scheme") + " ";
  return schemes;
}

TEST(Api, FollowsTheQConfigOfEachPath) {
  const std::map<std::string, QConfigDict> cases{
      {"conv:static head:dynamic ", {{"", QConfig::Int8}}},
      {"conv:float head:dynamic ", {{"", QConfig::DynamicInt8}}},
      {"conv:static head:fp16 ", {{"", QConfig::Int8}, {"head", QConfig::Float16}}},
      {"conv:static head:float ", {{"conv", QConfig::Int8}}}};
  Module model = convThenLinear();
  const at::Tensor x = randn({8, 4, 4, 4}), want = model.forward({x}).toTensor();
  for (const auto& [schemes, qconfigs] : cases) {
    Module prepared = jitquant::prepare(model, qconfigs, kEveryLayer);
    EXPECT_TRUE(areClose(prepared.forward({x}).toTensor(), want));
    Module quantized = jitquant::convert(prepared);
    EXPECT_EQ(schemesOf(quantized), schemes);
    const at::Tensor error = quantized.forward({x}).toTensor().sub(want);
    EXPECT_LT(error.norm().item<double>(), 0.03 * want.norm().item<double>()) << schemes;
  }
}

TEST(Api, LeavesASmallLayerInFloat) {
  Module prepared = jitquant::prepare(convThenLinear());
  prepared.forward({randn({8, 4, 4, 4})});
  EXPECT_EQ(schemesOf(jitquant::convert(prepared)), "conv:static head:float ");
}

// The scheme of a square layer with this body around it, once `change` has had its weight and bias.
std::string schemeOfDense(const std::string& body, const at::Tensor& x,
                          const std::function<void(at::Tensor, at::Tensor)>& change) {
  Module model = moduleWith({{"w", {64, 64}}, {"b", {64}}}, forwardWith(body));
  change(model.attr("w").toTensor().detach(), model.attr("b").toTensor().detach());
  Module quantized = jitquant::convert(jitquant::prepare(model, {{"", QConfig::DynamicInt8}}));
  const at::Tensor want = model.forward({x}).toTensor(), error = quantized.forward({x}).toTensor().sub(want);
  EXPECT_LT(error.norm().item<double>(), 0.03 * want.norm().item<double>());
  return schemesOf(quantized);
}

TEST(Api, TakesFeaturesInAnyUnit) {
  const std::string body = "return torch.linear(x, self.w, self.b)";
  const at::Tensor units = randn({64}).mul(3).exp(), offsets = randn({64}).mul(1000);
  EXPECT_EQ(schemeOfDense(body, randn({32, 64}).mul(units), [&](auto w, auto) { w.div_(units); }),
            ":dynamic ");
  EXPECT_EQ(schemeOfDense(body, randn({32, 64}).add(offsets), [&](auto w, auto b) { b.sub_(w.mv(offsets)); }),
            ":float ");
}

TEST(Api, KeepsAProductBeforeALogarithmInFloat) {
  EXPECT_EQ(schemeOfDense("return torch.linear(x, self.w).abs().log()", randn({32, 64}), [](auto, auto) {}),
            ":float ");
}

TEST(Api, NeedsCalibrationOnlyForStaticLayers) {
  const Module model = convThenLinear();
  EXPECT_TRUE(fails("not calibrated", [&] { jitquant::convert(jitquant::prepare(model)); }));
  EXPECT_EQ(schemesOf(jitquant::convert(jitquant::prepare(model, {{"head", QConfig::Int8}}, kEveryLayer))),
            "conv:float head:dynamic ");
}

TEST(Api, TakesNoScaleFromConstantData) {
  Module prepared = jitquant::prepare(convThenLinear(), {{"", QConfig::Int8}}, kEveryLayer);
  prepared.forward({randn({1, 4, 4, 4}).zero_()});
  EXPECT_EQ(schemesOf(jitquant::convert(prepared)), "conv:dynamic head:dynamic ");
}

TEST(Api, ForgetsABatchThatFailed) {
  Module prepared = jitquant::prepare(convThenLinear());
  const at::Tensor x = randn({8, 4, 4, 4});
  prepared.forward({x});
  const at::Tensor want = jitquant::convert(prepared).forward({x}).toTensor();
  EXPECT_TRUE(fails("'conv' holds NaN or inf", [&] { prepared.forward({x.mul(NAN)}); }));
  EXPECT_ANY_THROW(prepared.forward({randn({1, 4, 5, 5}).mul(100)}));
  prepared.forward({x});
  EXPECT_TRUE(jitquant::convert(prepared).forward({x}).toTensor().equal(want));
}

TEST(Api, ConvertsAModelThatVersion1Prepared) {
  const auto folder = std::filesystem::path(__FILE__).parent_path().parent_path();
  const Module prepared = torch::jit::load(folder / "formats/prepared/v1/cpp.pt");
  EXPECT_EQ(schemesOf(jitquant::convert(prepared)), ":static :dynamic :dynamic :dynamic :dynamic :fp16 ");
}

TEST(Api, NamesMistakes) {
  const Module model = convThenLinear();
  EXPECT_TRUE(fails("name 'tail'", [&] { jitquant::prepare(model, {{"tail", QConfig::Float}}); }));
  EXPECT_TRUE(fails("not prepared", [&] { jitquant::convert(model); }));
  EXPECT_TRUE(fails("prepared in Python",
                    [&] { jitquant::convert(prepare(model, staticSettings(), idleObservers())); }));
}

}  // namespace
}  // namespace jitquant::passes
