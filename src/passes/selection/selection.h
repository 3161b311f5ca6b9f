// Decides, without changing the graph, what it will be made of. The passes that lower it only obey.
#pragma once

#include "passes/selection/int8_values.h"
#include "passes/selection/layouts.h"

namespace jitquant::passes {

struct Selection {
  // The patterns that become one operator each, or that pass uint8 on. restoreLayouts appends its own.
  std::vector<Pattern> patterns;
  Int8Values int8Values;
  // The uses that training rounded, and that neither the producer nor a static layer rounds.
  std::vector<std::pair<Use, QParams>> trainedUses;
  std::vector<LayoutStep> layouts;
};

// For a graph whose layers have their schemes. With `isTrained`, each use is rounded just as it was in
// training, whether or not that pays.
Selection selectOperators(const GraphPtr& graph, bool isTrained);

}  // namespace jitquant::passes
