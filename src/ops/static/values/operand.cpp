#include "ops/static/values/operand.h"

#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/float_rows.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/scratch.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {

Operand::Operand(const char* op, const char* name, const at::Tensor& tensor, double scale, int64_t zeroPoint)
    : tensor(tensor),
      scale(checkedScale(op, "an input's scale", scale)),
      zeroPoint(checkedZeroPoint(op, "an input's zero point", zeroPoint)) {
  if (isQuantized()) checkTensor(op, name, tensor, {at::kByte});
}

bool Operand::suitsKernels() const { return isQuantized() || isCpuTensorOf(tensor, at::kFloat); }

at::Tensor Operand::real() const {
  return isQuantized() ? dequantizeTensor(tensor, scale, zeroPoint) : tensor.detach();
}

kernels::RealValues Operand::valuesIn(const at::Tensor& dense) const {
  if (isQuantized()) return {nullptr, dense.const_data_ptr<uint8_t>(), scale, zeroPoint};
  return {dense.const_data_ptr<float>()};
}

void forEachChannelRun(const Pixels& x, const float* factors, const float* offsets,
                       c10::function_ref<void(const ChannelRun&)> body) {
  if (x.channels == 0) return;
  // The factors are repeated over a run of pixels, so that few channels still fill the vectors.
  constexpr int64_t kRunLength = 2048;
  const int64_t run = std::min(x.pixels, std::max<int64_t>(kRunLength / x.channels, 1));
  parallelRanges(x.images * x.pixels, 2 * kElementCost * x.channels, 1, [&](Range range) {
    const Scratch<float> runFactors(run * x.channels), runOffsets(run * x.channels);
    for (int64_t pixel = range.begin; pixel < range.end;) {
      const int64_t image = pixel / x.pixels, end = std::min(range.end, (image + 1) * x.pixels);
      for (int64_t i = 0; i < run; ++i) {
        std::copy_n(factors + image * x.channels, x.channels, runFactors.data() + i * x.channels);
        if (offsets)
          std::copy_n(offsets + image * x.channels, x.channels, runOffsets.data() + i * x.channels);
      }
      for (; pixel < end; pixel = std::min(pixel + run, end)) {
        body({x.values.from(pixel * x.channels), runFactors.data(), offsets ? runOffsets.data() : nullptr,
              pixel * x.channels, std::min(run, end - pixel) * x.channels});
      }
    }
  });
}

void transformChannels(const char* op, const Pixels& x, const float* factors, const float* offsets,
                       const kernels::Epilogue& epilogue) {
  const auto affine = JITQUANT_DISPATCH(activeIsa(), kernels::affine);
  forEachChannelRun(x, factors, offsets, [&](const ChannelRun& run) {
    const bool finite = affine(run.input, {run.factors}, run.offsets, run.count, epilogue, run.start);
    checkFinite(op, "the result", finite || !epilogue.bytes);
  });
}

}  // namespace jitquant::ops
