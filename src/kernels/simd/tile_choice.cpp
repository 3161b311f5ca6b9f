#include "kernels/tile_choice.h"

#include "kernels/tile/tiles.h"

namespace jitquant::kernels {

template <>
const TileInfo* chooseTile<JITQUANT_SET::kIsa>(const PackedWeights& weights) {
  return JITQUANT_SET::tile::Tiles::choose(weights);
}

}  // namespace jitquant::kernels
