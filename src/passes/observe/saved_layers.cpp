#include "passes/observe/saved_layers.h"

#include "passes/ir/attribute_names.h"

namespace jitquant::passes {
namespace {

using SavedFields = c10::Dict<std::string, int64_t>;
using SavedLayers = c10::Dict<std::string, std::tuple<std::string, SavedFields>>;

}  // namespace

void saveLayers(Module& prepared, const ObservedLayers& layers) {
  SavedLayers saved;
  for (const auto& [name, layer] : layers) {
    SavedFields fields;
    for (const auto& [field, value] : layer.settings.fields()) fields.insert(field, value);
    saved.insert(name, std::tuple(layer.path, fields));
  }
  prepared.register_attribute(kLayerSettings, IValue(saved).type(), saved);
}

ObservedLayers loadLayers(const Module& prepared) {
  if (!prepared.hasattr(kLayerSettings)) return layersOfVersion1(prepared);
  ObservedLayers layers;
  for (const auto& entry : prepared.attr(kLayerSettings).toGenericDict()) {
    const auto [path, saved] = entry.value().to<SavedLayers::mapped_type>();
    Settings::Fields fields;
    for (const auto& field : saved) fields.emplace(field.key(), field.value());
    layers.emplace(entry.key().toStringRef(), ObservedLayer{path, Settings::fromFields(fields)});
  }
  return layers;
}

}  // namespace jitquant::passes
