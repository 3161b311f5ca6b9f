#pragma once

#include "ops/plan_test.h"
#include "ops/weights/packed_conv.h"

namespace jitquant::ops {

// Its output has the height and width of its input.
inline c10::intrusive_ptr<PackedConv> randomConv(int64_t outputs, int64_t inputs, int64_t kernel,
                                                 int64_t groups = 1, int64_t zeroPoint = 0) {
  const PlainWeight weight = randomWeight({outputs, inputs / groups, kernel, kernel}, outputs, zeroPoint);
  return c10::make_intrusive<PackedConv>(
      weight, ConvGeometry({2, false, 1, kernel / 2, 0, 1, groups}, weight.values));
}

inline c10::intrusive_ptr<PackedConv> randomWinogradConv(int64_t outputs, int64_t inputs) {
  return c10::make_intrusive<PackedConv>(randomWeight({16 * outputs, inputs}, outputs),
                                         PackedConv::Winograd{1});
}

// 3x3, and in the order of PackedConv::Form.
inline std::vector<c10::intrusive_ptr<PackedConv>> convOfEachForm(int64_t channels) {
  return {randomConv(channels, channels, 3), randomWinogradConv(channels, channels),
          randomConv(channels, channels, 3, channels, 5), randomConv(channels, channels, 3, channels),
          randomConv(channels, channels, 3, channels / 8)};
}

}  // namespace jitquant::ops
