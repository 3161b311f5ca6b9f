#include "ops/runtime/parallel.h"

namespace jitquant::ops {

void forkParts(int64_t parts, c10::function_ref<void(int64_t)> body) {
  at::parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index);
  });
}

}  // namespace jitquant::ops
