#include <torch/library.h>

#include "ops/runtime/active_isa.h"

// Owns the namespace. Each operator is registered beside its implementation, in a fragment.
TORCH_LIBRARY(jitquant, m) {
  m.def("adds_beside_multiplies() -> bool", &jitquant::kernels::addsBesideMultiplies);
  m.def("isa() -> str", [] { return std::string(jitquant::kernels::isaName(jitquant::ops::activeIsa())); });
  // Does nothing, but is never removed. See `finalize` in the passes.
  m.def(torch::schema("sequence_point() -> ()", c10::AliasAnalysisKind::CONSERVATIVE), [] {});
}
