#include "jitquant/quantize.h"

#include "api/choices.h"
#include "api/observers.h"
#include "passes/pipeline.h"

namespace jitquant {

using torch::jit::Module;

Module prepare(const Module& model, const QConfigDict& qconfigs) {
  const std::set<std::string> paths = passes::modulePaths(model);
  for (const auto& [path, qconfig] : qconfigs) {
    TORCH_CHECK_VALUE(paths.contains(path), "the qconfigs name '", path,
                      "', which is not a submodule of the model. Freezing removes submodules.");
  }
  return passes::prepare(model, api::observersFor(qconfigs));
}

Module convert(const Module& prepared, const std::vector<std::string>& preserved) {
  api::requireCalibration(prepared);
  passes::Chooser chooser;
  chooser.activation = api::activationParams;
  chooser.layers = api::chooseLayers;
  chooser.mergeKey = [](const Module& observer) {
    return std::to_string(static_cast<int>(api::qconfigOf(observer)));
  };
  return passes::convert(prepared, chooser, /*debug=*/false, preserved);
}

}  // namespace jitquant
