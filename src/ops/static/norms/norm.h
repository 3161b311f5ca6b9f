// Batch, group and instance norm. Each finds the factors, and behind them the offsets, that an AffinePlan
// then applies.
#pragma once

#include "ops/static/norms/moments.h"

namespace jitquant::ops {

// Of (x - mean) / sqrt(variance + eps) * weight + bias.
struct NormParameters {
  const float* weight;  // optional, per channel
  const float* bias;    // likewise
  double eps;
};

// For batch norm. The output is [2, channels], and a row of the work is a channel.
class RunningFactorsPlan : public Plan {
 public:
  struct Operands {
    const float *means, *variances;
    NormParameters parameters;
  };

  explicit RunningFactorsPlan(int64_t channels) : Plan(TensorSpec::contiguous({2, channels}, at::kFloat)) {
    work_ = Work::ofElements(channels, kElementCost);
  }

  void run(const Operands& operands, void* output, Part part) const;
};

// For group and instance norm, after a ChannelSumsPlan. The output is [2, images, channels], and a row of the
// work is an image.
class GroupFactorsPlan : public Plan {
 public:
  struct Operands {
    const float* sums;
    NormParameters parameters;
  };

  GroupFactorsPlan(const PixelPieces& pieces, int64_t groupChannels)
      : Plan(TensorSpec::contiguous({2, pieces.images, pieces.channels}, at::kFloat)),
        pieces_(pieces),
        groupChannels_(groupChannels) {
    work_ = Work::ofRows(pieces.images, pieces.momentsCost());
  }

  void run(const Operands& operands, void* output, Part part) const;

 private:
  PixelPieces pieces_;
  int64_t groupChannels_;
};

}  // namespace jitquant::ops
