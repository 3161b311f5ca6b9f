// Splitting an operator's work among torch's threads.
//
// Cost is counted in int8 multiply-adds, of which a core does about a hundred per cycle.
#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <cstdint>

#include "kernels/packed_matrix.h"

namespace jitquant::ops {

// Of reading, converting and writing one element.
inline constexpr int64_t kElementCost = 16;
// Of moving one byte as it is.
inline constexpr int64_t kCopyCost = kElementCost / 4;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// How many threads are worth waking for this much work.
inline int64_t threadsFor(int64_t cost) {
  constexpr int64_t kLeastPerThread = 1 << 20;
  if (cost < 2 * kLeastPerThread || at::in_parallel_region()) return 1;
  return std::min<int64_t>(at::get_num_threads(), cost / kLeastPerThread);
}

// Part `index` of [0, count), cut into `parts` at multiples of `step`.
inline Range partOf(int64_t count, int64_t step, int64_t parts, int64_t index) {
  const int64_t steps = kernels::divideUp(count, step);
  return {steps * index / parts * step, std::min(count, steps * (index + 1) / parts * step)};
}

template <class Body>
void forEachPart(int64_t parts, const Body& body) {
  at::parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) body(part);
  });
}

// Calls body(Range) on non-empty parts of [0, count) that start at multiples of `step`.
template <class Body>
void parallelRanges(int64_t count, int64_t itemCost, int64_t step, const Body& body) {
  if (count == 0) return;
  const int64_t parts = std::min(threadsFor(count * itemCost), kernels::divideUp(count, step));
  if (parts == 1) return body(Range{0, count});
  forEachPart(parts, [&](int64_t part) { body(partOf(count, step, parts, part)); });
}

struct MultiplySplit {
  int64_t rowParts = 1;
  int64_t columnParts = 1;
};

// `rowBytes` is how much input a row brings in; it is below `depth` where windows overlap.
MultiplySplit splitMultiply(int64_t rows, int64_t columns, int64_t depth, int64_t rowBytes);

// Calls body(Range rows, Range columns) on non-empty parts of a multiply's output. Columns are cut
// at whole panels.
template <class Body>
void parallelMultiply(int64_t rows, int64_t columns, int64_t depth, int64_t rowBytes, const Body& body) {
  if (rows == 0 || columns == 0) return;
  const MultiplySplit split = splitMultiply(rows, columns, depth, rowBytes);
  if (split.rowParts * split.columnParts == 1) return body(Range{0, rows}, Range{0, columns});
  forEachPart(split.rowParts * split.columnParts, [&](int64_t part) {
    body(partOf(rows, 1, split.rowParts, part / split.columnParts),
         partOf(columns, kernels::kPanelColumns, split.columnParts, part % split.columnParts));
  });
}

}  // namespace jitquant::ops
