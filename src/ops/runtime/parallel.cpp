#include "ops/runtime/parallel.h"

#include <limits>

namespace jitquant::ops {

MultiplySplit splitMultiply(int64_t rows, int64_t columns, int64_t depth, int64_t rowBytes) {
  // Of bringing a byte into a core's cache. Weights are prefetched; inputs may have been written by
  // another core a moment ago.
  constexpr int64_t kWeightByteCost = 4;
  constexpr int64_t kInputByteCost = 12;
  const auto cost = [&](int64_t partRows, int64_t partColumns) {
    return partRows * partColumns * (depth + kElementCost) + partColumns * depth * kWeightByteCost +
           partRows * rowBytes * kInputByteCost;
  };
  const int64_t threads = threadsFor(cost(rows, columns));
  MultiplySplit best;
  if (threads == 1) return best;

  const int64_t panels = kernels::divideUp(columns, kernels::kPanelColumns);
  int64_t bestCost = std::numeric_limits<int64_t>::max();
  for (int64_t columnParts = 1; columnParts <= std::min(threads, panels); ++columnParts) {
    const int64_t rowParts = std::min(threads / columnParts, rows);
    const int64_t partColumns =
        std::min(columns, kernels::divideUp(panels, columnParts) * kernels::kPanelColumns);
    const int64_t slowestPart = cost(kernels::divideUp(rows, rowParts), partColumns);
    if (slowestPart < bestCost) {
      bestCost = slowestPart;
      best = {rowParts, columnParts};
    }
  }
  return best;
}

}  // namespace jitquant::ops
