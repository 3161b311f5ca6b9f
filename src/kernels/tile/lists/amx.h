#pragma once

#include "kernels/tile/bands.h"
#include "kernels/tile/broadcast.h"
#include "kernels/tile/pieces.h"
#include "kernels/tile/tile_list.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

using GeneralTile = Bands<Broadcast<6, 4>>;
using Tiles = TileList<Pieces, GeneralTile, GeneralTile::Finisher>;

}  // namespace jitquant::kernels::JITQUANT_SET::tile
