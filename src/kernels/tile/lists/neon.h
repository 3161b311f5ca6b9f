#pragma once

#include "kernels/tile/neon_widening.h"
#include "kernels/tile/pieces.h"
#include "kernels/tile/tile_list.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

using GeneralTile = Widening;
using Tiles = TileList<Pieces, GeneralTile>;

}  // namespace jitquant::kernels::JITQUANT_SET::tile
