#pragma once

#include "kernels/tile/bounded.h"
#include "kernels/tile/pieces.h"
#include "kernels/tile/signs.h"
#include "kernels/tile/tile_list.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

using GeneralTile = Signs;
using Tiles = TileList<Pieces, Bounded<4>, Bounded<2>, Bounded<1>, GeneralTile>;

}  // namespace jitquant::kernels::JITQUANT_SET::tile
