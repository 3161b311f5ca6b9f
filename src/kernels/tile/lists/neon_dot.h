#pragma once

#include "kernels/tile/neon_dot.h"
#include "kernels/tile/pieces.h"
#include "kernels/tile/tile_list.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

using GeneralTile = Dot<4>;
using Tiles = TileList<Pieces, GeneralTile>;

}  // namespace jitquant::kernels::JITQUANT_SET::tile
