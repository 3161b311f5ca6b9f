#include "kernels/prelu.h"

#include "kernels/simd/elementwise.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

template <bool kBytes>
bool preluOf(const RealValues input, const float* slopes, int64_t count, const Epilogue& epilogue,
             int64_t start) {
  return writeElements(count, epilogue, start, [=](int64_t i, int lanes) {
    const F32 x = readReals<kBytes>(input, i, lanes);
    return x > 0 ? x : x * loadSome(slopes + i, lanes);
  });
}

}  // namespace

template <>
bool prelu<kIsa>(const RealValues& input, const float* slopes, int64_t count, const Epilogue& epilogue,
                 int64_t start) {
  return (input.bytes ? preluOf<true> : preluOf<false>)(input, slopes, count, epilogue, start);
}

}  // namespace jitquant::kernels
