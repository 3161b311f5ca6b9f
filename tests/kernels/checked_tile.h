#pragma once

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <string>

#include "kernels/packed_matrix.h"

namespace jitquant::kernels {

inline bool hasBoundedSums(const PackedWeights& weights, int64_t steps) {
  std::map<std::array<int64_t, 5>, int> totals;
  for (int64_t i = 0; i < roundUp(weights.columns, kBlockColumns) * weights.depth; ++i) {
    const int64_t step = i / (kBlockColumns * kDepthStep), segmentSteps = weights.segmentDepth / kDepthStep;
    const int8_t weight = weights.bytes[i];
    int& total = totals[{step / segmentSteps, step % segmentSteps / steps, i / kDepthStep % kBlockColumns,
                         i % kDepthStep / 2, weight < 0}];
    total += std::abs(weight);
    if (total > kSumBound) return false;
  }
  return true;
}

// Every tile gives the same sums, so only this shows that a test ran the one that it was meant for. It is
// for weights of the full range.
inline std::string expectedTile(Isa isa, int64_t depth, bool mayOverflow = false) {
  static const std::map<std::string, std::string> kUsual = {
      {"portable", "broadcast"},    {"avx2", "signs"},       {"avx_vnni", "broadcast"},
      {"avx512_vnni", "broadcast"}, {"amx", "bands"},        {"neon", "widening"},
      {"neon_dot", "dot"},          {"neon_i8mm", "squares"}};
  if (mayOverflow) return "pieces";
  const std::string& usual = kUsual.at(isaName(isa));
#ifdef __APPLE__
  if (usual == "squares") return "dot";
#endif
  return usual == "bands" && depth < 64 ? "broadcast" : usual;
}

inline const TileInfo* checkedTile(Isa isa, const PackedWeights& weights) {
  const TileInfo* tile = JITQUANT_DISPATCH(isa, chooseTile)(weights);
  std::string expected = expectedTile(isa, weights.depth, weights.mayOverflow);
  for (const int steps : {4, 2, 1}) {
    if (expected == "signs" && hasBoundedSums(weights, steps)) expected = "bounded" + std::to_string(steps);
  }
  EXPECT_EQ(tile->name, expected);
  return tile;
}

}  // namespace jitquant::kernels
