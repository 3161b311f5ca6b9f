#include "kernels/relu.h"

#include "kernels/vec/vec.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

template <>
void relu<kIsa>(const uint8_t* input, uint8_t zeroPoint, uint8_t* output, int64_t count) {
  constexpr int64_t kStep = sizeof(U8);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) store(output + i, atLeast(load<U8>(input + i), zeroPoint - U8{}));
  for (; i < count; ++i) output[i] = atLeast(input[i], zeroPoint);
}

}  // namespace jitquant::kernels
