#include "ops/runtime/work.h"

#include <limits>

namespace jitquant::ops {

Work Work::ofMultiply(int64_t rows, int64_t columns, int64_t depth, int64_t rowBytes) {
  Work work;
  work.rows_ = rows;
  work.columns_ = columns;
  work.depth_ = depth;
  work.rowBytes_ = rowBytes;
  work.cost_ = work.multiplyCost(rows, columns);
  return work;
}

int64_t Work::multiplyCost(int64_t rows, int64_t columns) const {
  // Of bringing a byte into a core's cache. Weights are prefetched; inputs may have been written by
  // another core a moment ago.
  constexpr int64_t kWeightByteCost = 4;
  constexpr int64_t kInputByteCost = 12;
  return rows * columns * (depth_ + kElementCost) + columns * depth_ * kWeightByteCost +
         rows * rowBytes_ * kInputByteCost;
}

Split Work::split(int64_t parts) const {
  const int64_t steps = kernels::divideUp(rows_, rowStep_);
  Split best{rows_, rowStep_, columns_, std::min(parts, steps), 1};
  const int64_t panels = kernels::divideUp(columns_, kernels::kPanelColumns);
  if (isEmpty() || panels == 1) return best;

  int64_t bestCost = std::numeric_limits<int64_t>::max();
  for (int64_t columnParts = 1; columnParts <= std::min(parts, panels); ++columnParts) {
    const int64_t rowParts = std::min(parts / columnParts, steps);
    const int64_t partColumns =
        std::min(columns_, kernels::divideUp(panels, columnParts) * kernels::kPanelColumns);
    const int64_t slowestPart = multiplyCost(kernels::divideUp(rows_, rowParts), partColumns);
    if (slowestPart < bestCost) {
      bestCost = slowestPart;
      best.rowParts = rowParts;
      best.columnParts = columnParts;
    }
  }
  return best;
}

}  // namespace jitquant::ops
