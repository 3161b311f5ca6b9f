#include "passes/analysis/shared_uses.h"
#include "passes/ir/calls.h"
#include "passes/training/passes.h"

namespace jitquant::passes {

void clampToTrainedLevels(const GraphPtr& graph, const Ranges& ranges) {
  SharedUses<double> uses(graph);
  for (const auto& [use, params] : usesWithParams(graph)) {
    const int64_t level = std::get<Range>(ranges.at(use.user->s(key::observer(use.offset)))).highestLevel;
    if (level == UINT8_MAX) continue;
    // The least level is 0 in the converted model, so uint8 itself saturates at that end.
    const double highest = static_cast<double>(level - params.zeroPoint) * params.scale;
    uses.route(use, highest,
               [&](Value* value) { return insertAten(*graph, aten::clamp, {value, IValue(), highest}); });
  }
}

}  // namespace jitquant::passes
