#include "passes/policy/settings.h"

#include "passes/ir/modules.h"

namespace jitquant::passes {
namespace {

void forEachField(auto& settings, auto visit) {
  visit("is_fp16", settings.isFp16);
  visit("activations", settings.activations);
  visit("weight_bits", settings.weightBits);
  visit("embedding_bits", settings.embeddingBits);
  visit("embeddings_only", settings.embeddingsOnly);
  visit("allows_winograd", settings.allowsWinograd);
  visit("quantizes_backward", settings.quantizesBackward);
  visit("every_layer", settings.everyLayer);
  visit("as_written", settings.asWritten);
  visit("activation_observer", settings.activationObserver);
  visit("weight_observer", settings.weightObserver);
  visit("tune_for", settings.tuneFor);
}

}  // namespace

Settings Settings::forKind(LayerKind kind) const {
  Settings own = *this;
  own.asWritten = !leavesChoice();
  if (kind == LayerKind::Table) own.weightObserver = 0;
  if (kind == LayerKind::Table || kind == LayerKind::Recurrent) {
    own.activations = Activations::Dynamic;
    own.activationObserver = 0;
  }
  return own;
}

Settings::Fields Settings::fields() const {
  Fields fields;
  forEachField(*this, [&](const char* name, auto value) { fields[name] = static_cast<int64_t>(value); });
  return fields;
}

Settings Settings::fromFields(const Fields& fields) {
  Settings settings;
  forEachField(settings, [&]<class Field>(const char* name, Field& value) {
    if (fields.contains(name)) value = static_cast<Field>(fields.at(name));
  });
  return settings;
}

std::optional<Settings> SettingsMap::at(std::string path) const {
  while (!path.empty() && !byPath_.contains(path)) path = parentPath(path);
  const auto entry = byPath_.find(path);
  return entry == byPath_.end() ? std::nullopt : entry->second;
}

bool SettingsMap::quantizesOpsAt(const std::string& path) const {
  const auto settings = at(path);
  return settings && !settings->embeddingsOnly;
}

}  // namespace jitquant::passes
