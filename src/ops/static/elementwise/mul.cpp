#include "ops/static/elementwise/mul.h"

#include "ops/runtime/active_isa.h"
#include "ops/static/elementwise/broadcast.h"
#include "ops/static/elementwise/channels.h"
#include "ops/static/values/follower.h"

namespace jitquant::ops {

bool MulPlan::run(const Operands& operands, void* output, Part part) const {
  const auto& [a, b, format] = operands;
  const int64_t start = part.rows.begin;
  const bool finite = JITQUANT_DISPATCH(activeIsa(), kernels::affine)(
      a.from(start), b.from(start), nullptr, part.rows.size(), format.epilogue(output), start);
  return finite || format.dtype() == at::kFloat;
}

namespace {

// Undoes `expand`.
at::Tensor withoutRepeats(at::Tensor x) {
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (x.stride(dim) == 0 && x.size(dim) > 1) x = x.narrow(dim, 0, 1);
  }
  return x;
}

// Whether `factors` has one value per channel, or per image and channel, of a channels-last output.
bool scalesChannels(const at::Tensor& factors, const TensorSpec& output) {
  const int64_t rank = std::ssize(output.sizes), channelDim = 1 + factors.dim() - rank;
  if (rank < 3 || channelDim < 0 || factors.size(channelDim) != output.sizes[1]) return false;
  return c10::multiply_integers(factors.sizes().slice(channelDim + 1)) == 1 &&
         isLaidOutAs(output.sizes, output.strides, channelsLastStrides(output.sizes, 1));
}

at::Tensor mul(const at::Tensor& a, double aScale, int64_t aZeroPoint, const at::Tensor& b, double bScale,
               int64_t bZeroPoint, Bound scale, int64_t zeroPoint, Bound min, Bound max) {
  const char* op = "mul";
  Operand large(op, "a", a, aScale, aZeroPoint), small(op, "b", b, bScale, bZeroPoint);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  if (!large.suitsKernels() || !small.suitsKernels())
    return format.finish(op, large.real().mul(small.real()));
  large.tensor = withoutRepeats(a);
  small.tensor = withoutRepeats(b);
  if (small.tensor.numel() > large.tensor.numel()) std::swap(large, small);
  const TensorSpec output = binaryResult(TensorSpec::of(a), TensorSpec::of(b), format.dtype());
  if (output.numel() == 0) return output.allocate();
  const at::Tensor first = broadcastLike(large.tensor, output);

  if (scalesChannels(small.tensor, output)) {
    const at::Tensor factors = small.real().contiguous();
    const int64_t channels = output.sizes[1];
    return execute(AffinePlan(output, factors.numel() / channels, channels),
                   {large.valuesIn(first), factors.const_data_ptr<float>(), nullptr, format}, op,
                   "the result");
  }
  const at::Tensor second = broadcastLike(small.tensor, output);
  return execute(MulPlan(output), {large.valuesIn(first), small.valuesIn(second), format}, op, "the result");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  defineFollower(m, "mul" JITQUANT_BINARY_SCHEMA(JITQUANT_EPILOGUE_SCHEMA), &mul);
}

}  // namespace jitquant::ops
