// Sharing out work among torch's threads.
#pragma once

#include <ATen/Parallel.h>
#include <c10/util/FunctionRef.h>

#include "ops/runtime/work.h"

namespace jitquant::ops {

// How many threads are worth waking for this much work.
inline int64_t threadsFor(int64_t cost) {
  constexpr int64_t kLeastPerThread = 1 << 20;
  if (cost < 2 * kLeastPerThread || at::in_parallel_region()) return 1;
  return std::min<int64_t>(at::get_num_threads(), cost / kLeastPerThread);
}

// Calls body(index) for each of `parts` indices, on torch's threads.
void forkParts(int64_t parts, c10::function_ref<void(int64_t)> body);

// Calls body(Part) until the work is covered, on as many threads as it is worth.
template <class Body>
void forEachPart(const Work& work, const Body& body) {
  if (work.isEmpty()) return;
  const int64_t threads = threadsFor(work.cost());
  if (threads == 1) return body(work.whole());
  const Split split = work.split(threads);
  forkParts(split.size(), [&](int64_t index) { body(split[index]); });
}

// Calls body(Range) on non-empty parts of [0, count) that start at multiples of `step`.
template <class Body>
void parallelRanges(int64_t count, int64_t itemCost, int64_t step, const Body& body) {
  forEachPart(Work::ofRows(count, itemCost, step), [&](Part part) { body(part.rows); });
}

}  // namespace jitquant::ops
