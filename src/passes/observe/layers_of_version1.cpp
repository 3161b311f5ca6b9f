// The migration of prepared models that were saved in format version 1.
#include "passes/ir/attribute_names.h"
#include "passes/observe/saved_layers.h"

namespace jitquant::passes {
namespace {

// `number` tells this qconfig from the model's others.
Settings settingsOfPythonObserver(const Module& observer, int64_t number) {
  const std::string activations = observer.attr("activations").toStringRef();
  const bool hasWeightObserver = !observer.attr("weight_observer", IValue()).isNone();
  const bool hasOwnScales = observer.attr("has_own_scales", false).toBool();
  return {.isFp16 = observer.attr("is_fp16").toBool(),
          .activations = activations == "auto"     ? Activations::Auto
                         : activations == "static" ? Activations::Static
                                                   : Activations::Dynamic,
          .weightBits = observer.attr("weight_bits").toInt(),
          .embeddingBits = observer.attr("embedding_bits").toInt(),
          .embeddingsOnly = observer.attr("embeddings_only").toBool(),
          .activationObserver = hasOwnScales ? 0 : number,
          .weightObserver = hasWeightObserver ? number : 0};
}

Settings settingsOfCppObserver(const Module& observer) {
  constexpr int64_t kInt8 = 1, kFloat16 = 3;
  const int64_t qconfig = observer.attr("qconfig").toInt();
  return {.isFp16 = qconfig == kFloat16,
          .activations = qconfig == kInt8 ? Activations::Auto : Activations::Dynamic};
}

}  // namespace

ObservedLayers layersOfVersion1(const Module& prepared) {
  ObservedLayers layers;
  std::map<std::string, int64_t> numbers;
  const Module holder = prepared.attr(kObservers).toModule();
  for (const auto& [name, slot] : holder.named_attributes(/*recurse=*/false)) {
    if (!name.starts_with(kLayerObserverPrefix)) continue;
    const Module observer = slot.toModule();
    ObservedLayer& layer = layers[name];
    layer.path = observer.attr("path", "").toStringRef();
    if (observer.hasattr("qconfig_key")) {
      const auto number = numbers.try_emplace(observer.attr("qconfig_key").toStringRef(), numbers.size() + 1);
      layer.settings = settingsOfPythonObserver(observer, number.first->second);
    } else {
      layer.settings = settingsOfCppObserver(observer);
    }
    // Version 1 spared only tables for their size.
    layer.settings.everyLayer = !observer.attr("op", "").toStringRef().starts_with("embedding");
  }
  return layers;
}

}  // namespace jitquant::passes
