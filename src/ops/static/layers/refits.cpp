#include "ops/static/layers/refits.h"

#include <torch/library.h>

#include <algorithm>
#include <vector>

namespace jitquant::ops {
namespace {

thread_local std::vector<bool> isRefitted;

std::tuple<int64_t, int64_t> countRefits() {
  const std::tuple<int64_t, int64_t> counts(std::count(isRefitted.begin(), isRefitted.end(), true),
                                            isRefitted.size());
  isRefitted.clear();
  return counts;
}

}  // namespace

void noteSamples(int64_t count) {
  if (std::ssize(isRefitted) < count) isRefitted.resize(count);
}

void noteRefit(int64_t sample) { isRefitted[sample] = true; }

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(torch::schema("count_refits() -> (int refitted, int samples)", c10::AliasAnalysisKind::CONSERVATIVE),
        &countRefits);
}

}  // namespace jitquant::ops
