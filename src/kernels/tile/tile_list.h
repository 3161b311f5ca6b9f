// How a weight is given one of its set's tiles, and how a kernel finds that tile again.
//
// A tile is a type with the members of Broadcast, which documents them. Three kinds differ, and
// simd/multiply.h knows each: Pieces, those that take bands of rows to a matrix unit, and those with shared
// sums. The last are run by their `Runner`, which is told their steps.
#pragma once

#include <numeric>
#include <utility>

#include "kernels/tile_choice.h"
#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

template <class Tile>
concept Banded = requires { Tile::kBandRows; };

template <class Tile>
concept SharesSums = requires { Tile::kSharedSteps; };

template <class Tile>
consteval TileInfo describe(const char* name = "", int index = 0) {
  int rows = Tile::kRows, step = 1, sharedSteps = 0;
  for (int vectors = 1; vectors <= Tile::kVectors; ++vectors) step = std::lcm(step, Tile::tallest(vectors));
  if constexpr (Banded<Tile>) rows = step = Tile::kBandRows;
  if constexpr (SharesSums<Tile>) sharedSteps = Tile::kSharedSteps;
  return {name, index, rows, step, kMaxBlockRows / step * step, sharedSteps};
}

// In order of preference. The last must suit any weights.
template <class... Members>
class TileList {
 public:
  static constexpr bool kHasBands = (Banded<Members> || ...);

  static const TileInfo* choose(const PackedWeights& weights) {
    return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      static constexpr TileInfo kInfos[] = {describe<Members>(Members::kName, kIndex)...};
      const TileInfo* chosen = nullptr;
      static_cast<void>(((chosen = &kInfos[kIndex], Members::suits(weights)) || ...));
      return chosen;
    }(std::make_integer_sequence<int, sizeof...(Members)>());
  }

  // Calls body<Tile>() for a tile that `choose` returned.
  template <class Body>
  JITQUANT_INLINE static void dispatch(const TileInfo* chosen, const Body& body) {
    const int wanted = chosen->index;
    int index = 0;
    ((index++ == wanted ? run<Members>(body) : void()), ...);
  }

 private:
  template <class Tile, class Body>
  JITQUANT_INLINE static void run(const Body& body) {
    if constexpr (SharesSums<Tile>) {
      body.template operator()<typename Tile::Runner>();
    } else {
      body.template operator()<Tile>();
    }
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
