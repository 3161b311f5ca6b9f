#pragma once

#include "kernels/tile/broadcast.h"
#include "kernels/tile/paired.h"
#include "kernels/tile/pieces.h"
#include "kernels/tile/tile_list.h"

#define JITQUANT_PAIRS_STEPS

namespace jitquant::kernels::JITQUANT_SET::tile {

using GeneralTile = Broadcast<6, 4>;
using Tiles = TileList<Pieces, GeneralTile>;

}  // namespace jitquant::kernels::JITQUANT_SET::tile
