#include <torch/csrc/jit/serialization/import.h>

#include "passes/ir/attribute_names.h"
#include "passes/observe/passes.h"
#include "passes/support/models.h"

namespace jitquant::passes {
namespace {

TEST(InitialState, UndoesWhatCalibrationChanged) {
  Module model = privateCopy(denseModel("self.bias.add_(1)\nself.b = x\nreturn x @ self.a"));
  const Module before = privateCopy(model);
  const auto isAsBefore = [&](const char* name) {
    return model.attr(name).toTensor().equal(before.attr(name).toTensor());
  };
  saveInitialState(model);
  EXPECT_FALSE(model.attr(kInitialState).toModule().hasattr("a"));
  run(model, tokens());
  EXPECT_FALSE(isAsBefore("bias") || isAsBefore("b"));
  restoreInitialState(model);
  EXPECT_TRUE(isAsBefore("bias") && isAsBefore("b"));
}

ObservedLayers throughFile(const ObservedLayers& layers) {
  Module model = moduleWith({});
  saveLayers(model, layers);
  std::stringstream file;
  model.save(file);
  return loadLayers(torch::jit::load(file));
}

TEST(SavedLayers, KeepEveryFieldInAFile) {
  // One field at a time, so that no two can be mixed up.
  const std::vector<Settings> settings{{},
                                       {.isFp16 = true},
                                       {.activations = Activations::Dynamic},
                                       {.weightBits = 4},
                                       {.embeddingBits = 4},
                                       {.embeddingsOnly = true},
                                       {.allowsWinograd = true},
                                       {.quantizesBackward = true},
                                       {.activationObserver = 2},
                                       {.weightObserver = 3}};
  ObservedLayers layers;
  for (const Settings& each : settings) {
    const std::string number = std::to_string(layers.size());
    layers["layer" + number] = {"blocks." + number, each};
  }
  const ObservedLayers loaded = throughFile(layers);
  EXPECT_EQ(loaded.size(), layers.size());
  for (const auto& [name, layer] : layers) {
    EXPECT_EQ(loaded.at(name).path, layer.path);
    EXPECT_TRUE(loaded.at(name).settings == layer.settings) << name;
  }
}

TEST(SavedLayers, MayBeNoneOrLackFields) {
  EXPECT_TRUE(throughFile({}).empty());
  EXPECT_TRUE(Settings::fromFields({{"weight_bits", 4}, {"unknown", 1}}) == Settings{.weightBits = 4});
}

}  // namespace
}  // namespace jitquant::passes
