#include "passes/selection/demand.h"

#include <algorithm>
#include <cmath>

namespace jitquant::passes {
namespace {

// Absent bounds are infinite here.
struct Reach {
  void cover(const Reach& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
    magnitude = std::max(magnitude, other.magnitude);
  }

  double low = 0, high = 0, magnitude = 0;
};

Reach reachOf(const Value* value);

Reach reachOf(const Use& use) {
  Reach reach;
  const bool isClamp = hasRole(use.user, Role::Clamp);
  if (use.offset == 0 && (isClamp || hasRole(use.user, Role::PassThrough))) {
    for (const Value* result : resultsOf(use.user)) reach.cover(reachOf(result));
    if (!isClamp) return reach;
    const Bounds bounds = boundsOf(use.user);
    if (bounds.min) reach.low = std::clamp(*bounds.min, reach.low, 0.0);
    if (bounds.max) reach.high = std::clamp(*bounds.max, 0.0, reach.high);
    return reach;
  }
  reach = {-INFINITY, INFINITY};
  if (const auto params = paramsOf(use)) reach.magnitude = params->magnitude();
  return reach;
}

Reach reachOf(const Value* value) {
  Reach reach;
  for (const Use& use : value->uses()) {
    if (!readsOnlyShape(use)) reach.cover(reachOf(use));
  }
  return reach;
}

}  // namespace

Demand demandOn(const Value* value) {
  const Reach reach = reachOf(value);
  const auto finite = [](double bound) { return std::isfinite(bound) ? std::optional(bound) : std::nullopt; };
  return {{finite(reach.low), finite(reach.high)}, reach.magnitude};
}

}  // namespace jitquant::passes
