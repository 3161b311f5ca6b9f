#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>

#include "kernels/tile_choice.h"

namespace jitquant::kernels {

// Every tile gives the same sums, so only this shows that a test ran the one that it was meant for.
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
  EXPECT_EQ(tile->name, expectedTile(isa, weights.depth, weights.mayOverflow));
  return tile;
}

}  // namespace jitquant::kernels
