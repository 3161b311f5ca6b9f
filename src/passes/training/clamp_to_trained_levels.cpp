#include "passes/analysis/shared_uses.h"
#include "passes/training/training.h"

namespace jitquant::passes {

void clampToTrainedLevels(const GraphPtr& graph, const Module& quantizers) {
  SharedUses<double> uses(graph);
  for (const auto& [use, params] : usesWithParams(graph)) {
    const Module quantizer = quantizers.attr(use.user->s(key::observer(use.offset))).toModule();
    const int64_t steps = quantizer.attr("quant_max").toInt() - quantizer.attr("quant_min").toInt();
    if (steps == UINT8_MAX) continue;
    // The least level is 0 in the converted model, so uint8 itself saturates at that end.
    const double highest = static_cast<double>(steps - params.zeroPoint) * params.scale;
    uses.route(use, highest,
               [&](Value* value) { return insertOp(*graph, "aten::clamp", {value, IValue(), highest}); });
  }
}

}  // namespace jitquant::passes
