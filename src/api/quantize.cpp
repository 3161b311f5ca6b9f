#include "jitquant/quantize.h"

#include "api/choices.h"
#include "api/observers.h"
#include "passes/pipeline.h"

namespace jitquant {
namespace {

std::optional<passes::Settings> settingsFor(QConfig qconfig, const Options& options) {
  if (qconfig == QConfig::Float) return std::nullopt;
  return passes::Settings{
      .isFp16 = qconfig == QConfig::Float16,
      .activations = qconfig == QConfig::Int8 ? passes::Activations::Auto : passes::Activations::Dynamic,
      .everyLayer = options.everyLayer};
}

}  // namespace

using torch::jit::Module;

Module prepare(const Module& model, const QConfigDict& qconfigs, const Options& options) {
  const std::set<std::string> paths = passes::modulePaths(model);
  passes::SettingsMap::ByPath settings;
  for (const auto& [path, qconfig] : qconfigs) {
    TORCH_CHECK_VALUE(paths.contains(path), "the qconfigs name '", path,
                      "', which is not a submodule of the model. Freezing removes submodules.");
    settings.emplace(path, settingsFor(qconfig, options));
  }
  return passes::prepare(model, passes::SettingsMap(std::move(settings)), api::minMaxObservers());
}

Module convert(const Module& prepared, const std::vector<std::string>& preserved) {
  api::requireCalibration(prepared);
  const passes::Plan plan = passes::analyze(prepared, api::rangeOf, {.preserved = preserved});
  return passes::lower(plan, api::chooseLayers(plan.layers));
}

}  // namespace jitquant
