#pragma once

#include "kernels/tile/broadcast.h"
#include "kernels/tile/pieces.h"
#include "kernels/tile/tile_list.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

using GeneralTile = Broadcast<6, 2>;
using Tiles = TileList<Pieces, GeneralTile>;

}  // namespace jitquant::kernels::JITQUANT_SET::tile
