// The mean and variance of each channel of each image.
#pragma once

#include "kernels/affine.h"
#include "ops/runtime/plan.h"

namespace jitquant::ops {

// The pieces that each image is summed in. They stay in cache, and are the same at any thread count.
struct PixelPieces {
  // For a channels-last tensor of sizes [images, channels, ...], which must not be empty.
  explicit PixelPieces(at::IntArrayRef sizes);

  int64_t pixelsIn(int64_t piece) const { return std::min(length, pixels - piece % perImage * length); }
  // The mean and the variance of each channel of one image, from the output of a ChannelSumsPlan.
  void findMoments(const float* sums, int64_t image, double* means, double* variances) const;
  int64_t momentsCost() const { return perImage * channels * kElementCost; }

  int64_t images, pixels, channels;
  int64_t length, perImage;
};

// The first step of a mean or a norm. A row of the work is a piece.
class ChannelSumsPlan : public Plan {
 public:
  using Operands = kernels::RealValues;

  explicit ChannelSumsPlan(const PixelPieces& pieces);

  void run(const Operands& x, void* output, Part part) const;

 private:
  PixelPieces pieces_;
};

}  // namespace jitquant::ops
