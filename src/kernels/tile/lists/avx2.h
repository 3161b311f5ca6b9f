#pragma once

#include "kernels/tile/pieces.h"
#include "kernels/tile/signs.h"
#include "kernels/tile/tile_list.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

using GeneralTile = Signs;
using Tiles = TileList<Pieces, GeneralTile>;

}  // namespace jitquant::kernels::JITQUANT_SET::tile
