#include "ops/static/elementwise/channels.h"

#include "ops/runtime/active_isa.h"
#include "ops/runtime/scratch.h"

namespace jitquant::ops {

ChannelPlan::ChannelPlan(const TensorSpec& output, int64_t images, int64_t channels)
    : Plan(output), channels_(channels) {
  const int64_t elements = output_.numel();
  if (elements == 0) return;
  pixels_ = elements / (images * channels);
  work_ = Work::ofRows(images * pixels_, 2 * kElementCost * channels);
}

bool ChannelPlan::apply(Kernel kernel, const Operands& operands, void* output, Range pixels) const {
  kernels::Epilogue epilogue = operands.format.epilogue(output);
  operands.activation.addTo(epilogue);
  // The factors are repeated over a run of pixels, so that few channels still fill the vectors.
  constexpr int64_t kRunLength = 2048;
  const int64_t run = std::min(pixels_, std::max<int64_t>(kRunLength / channels_, 1));
  const Scratch<float> factors(run * channels_), offsets(run * channels_);
  bool finite = true;
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const int64_t image = pixel / pixels_, end = std::min(pixels.end, (image + 1) * pixels_);
    for (int64_t i = 0; i < run; ++i) {
      std::copy_n(operands.factors + image * channels_, channels_, factors.data() + i * channels_);
      if (operands.offsets)
        std::copy_n(operands.offsets + image * channels_, channels_, offsets.data() + i * channels_);
    }
    for (; pixel < end; pixel = std::min(pixel + run, end)) {
      finite &= kernel(operands.x.from(pixel * channels_), factors.data(),
                       operands.offsets ? offsets.data() : nullptr, std::min(run, end - pixel) * channels_,
                       epilogue, pixel * channels_);
    }
  }
  return finite || epilogue.floats;
}

bool AffinePlan::run(const Operands& operands, void* output, Part part) const {
  const Kernel kernel = [](const kernels::RealValues& input, const float* factors, const float* offsets,
                           int64_t count, const kernels::Epilogue& epilogue, int64_t start) {
    return JITQUANT_DISPATCH(activeIsa(), kernels::affine)(input, {factors}, offsets, count, epilogue, start);
  };
  return apply(kernel, operands, output, part.rows);
}

}  // namespace jitquant::ops
