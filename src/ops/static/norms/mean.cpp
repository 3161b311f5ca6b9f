#include "ops/static/norms/mean.h"

#include "ops/runtime/scratch.h"
#include "ops/static/values/follower.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {
namespace {

at::DimVector meanSizes(const PixelPieces& pieces, int64_t rank) {
  at::DimVector sizes{pieces.images, pieces.channels};
  sizes.resize(rank, 1);
  return sizes;
}

bool areAllPixels(at::IntArrayRef dims, int64_t rank) {
  if (rank < 3 || std::ssize(dims) != rank - 2) return false;
  for (int64_t dim = 2; dim < rank; ++dim) {
    if (std::ranges::count(dims, dim) + std::ranges::count(dims, dim - rank) != 1) return false;
  }
  return true;
}

at::Tensor mean(const at::Tensor& x, double xScale, int64_t xZeroPoint, at::IntArrayRef dims, bool keepDim,
                Bound scale, int64_t zeroPoint, Bound min, Bound max) {
  const char* op = "mean";
  const Operand operand(op, "x", x, xScale, xZeroPoint);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  if (!operand.suitsKernels() || !areAllPixels(dims, x.dim()) || x.numel() == 0) {
    return format.finish(op, operand.real().mean(dims, keepDim));
  }
  const at::Tensor input = channelsLast(x, 1);
  const PixelPieces pieces(x.sizes());
  const ChannelSumsPlan summing(pieces);
  const Scratch<float> sums(summing.output().numel());
  runInParallel(summing, operand.valuesIn(input), sums.data());
  return execute(MeanPlan(pieces, keepDim ? x.dim() : 2, format.dtype()), {sums.data(), format}, op,
                 "the result");
}

}  // namespace

MeanPlan::MeanPlan(const PixelPieces& pieces, int64_t rank, at::ScalarType dtype)
    : Plan(TensorSpec::contiguous(meanSizes(pieces, rank), dtype)), pieces_(pieces) {
  work_ = Work::ofRows(pieces.images, pieces.momentsCost());
}

bool MeanPlan::run(const Operands& operands, void* output, Part part) const {
  const int64_t channels = pieces_.channels;
  const Scratch<double> moments(2 * channels);
  const Scratch<float> means(part.rows.size() * channels);
  for (int64_t i = 0; i < part.rows.size(); ++i) {
    pieces_.findMoments(operands.sums, part.rows.begin + i, moments.data(), moments.data() + channels);
    std::copy_n(moments.data(), channels, means.data() + i * channels);
  }
  return operands.format.write(means.data(), part.rows.size() * channels, output, part.rows.begin * channels);
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  defineFollower(m,
                 "mean(" JITQUANT_OPERAND_SCHEMA(
                     "x") ", int[] dim, bool keepdim=False, " JITQUANT_EPILOGUE_SCHEMA ") -> Tensor",
                 &mean);
}

}  // namespace jitquant::ops
