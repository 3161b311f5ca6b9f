// Runs of arithmetic with constants that only scale and shift each channel of a layer's result.
#pragma once

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// What `steps` make of a layer's result z: z * gains + shifts. Both are float64, with a value for each
// channel.
struct ChannelMap {
  at::Tensor gains, shifts;
  // In execution order, each with the use by which it reads the layer's result. That may have been permuted.
  std::vector<Use> steps = {};
  // Broadcasting gives the result this many dimensions, if the layer's has fewer.
  int64_t rank = 0;
};

// The maps of the first step after `layer`, of the first two, and so on. Nothing else reads the values
// between them. The layer's result must be float32 and have at least `leastRank` dimensions.
std::vector<ChannelMap> channelMapsAfter(Node* layer, int64_t channels, int64_t leastRank);

}  // namespace jitquant::passes
