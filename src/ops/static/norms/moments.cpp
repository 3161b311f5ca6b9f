#include "ops/static/norms/moments.h"

#include "ops/runtime/active_isa.h"

namespace jitquant::ops {

PixelPieces::PixelPieces(at::IntArrayRef sizes)
    : images(sizes[0]),
      pixels(c10::multiply_integers(sizes.slice(2))),
      channels(sizes[1]),
      length(std::clamp<int64_t>((64 << 10) / channels, 64, 512)),
      perImage(kernels::divideUp(pixels, length)) {}

void PixelPieces::findMoments(const float* sums, int64_t image, double* means, double* variances) const {
  const int64_t count = channels;
  std::fill_n(means, count, 0.0);
  std::fill_n(variances, count, 0.0);
  // Each piece has its first pixel, its sums and its squares, which are moved to the first pixel of the
  // image.
  const float* origin = sums + image * perImage * 3 * count;
  for (int64_t piece = 0; piece < perImage; ++piece) {
    const float *first = origin + piece * 3 * count, *ownSums = first + count, *ownSquares = ownSums + count;
    const auto weight = static_cast<double>(pixelsIn(piece));
#pragma omp simd
    for (int64_t c = 0; c < count; ++c) {
      const double shift = double{first[c]} - origin[c];
      means[c] += ownSums[c] + weight * shift;
      variances[c] += ownSquares[c] + shift * (2.0 * ownSums[c] + weight * shift);
    }
  }
  const double share = 1 / static_cast<double>(pixels);
#pragma omp simd
  for (int64_t c = 0; c < count; ++c) {
    const double mean = means[c] * share;
    variances[c] = variances[c] * share - mean * mean;
    means[c] = origin[c] + mean;
  }
}

ChannelSumsPlan::ChannelSumsPlan(const PixelPieces& pieces)
    : Plan(TensorSpec::contiguous({pieces.images * pieces.perImage, 3, pieces.channels}, at::kFloat)),
      pieces_(pieces) {
  work_ = Work::ofRows(output_.sizes[0], pieces.pixelsIn(0) * pieces.channels * kElementCost);
}

void ChannelSumsPlan::run(const Operands& x, void* output, Part part) const {
  const int64_t channels = pieces_.channels;
  for (int64_t piece = part.rows.begin; piece < part.rows.end; ++piece) {
    const int64_t pixel =
        piece / pieces_.perImage * pieces_.pixels + piece % pieces_.perImage * pieces_.length;
    float* first = static_cast<float*>(output) + piece * 3 * channels;
    JITQUANT_DISPATCH(activeIsa(), kernels::sumChannels)(x.from(pixel * channels), pieces_.pixelsIn(piece),
                                                         channels,
                                                         {first, first + channels, first + 2 * channels});
  }
}

}  // namespace jitquant::ops
