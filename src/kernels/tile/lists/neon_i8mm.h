#pragma once

#include "kernels/tile/neon_squares.h"
#include "kernels/tile/pieces.h"
#include "kernels/tile/tile_list.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

// Apple's cores multiply matrices no faster than they take dot products, which need no shuffles.
#ifdef __APPLE__
using GeneralTile = Dot<4>;
#else
using GeneralTile = Squares;
#endif
using Tiles = TileList<Pieces, GeneralTile>;

}  // namespace jitquant::kernels::JITQUANT_SET::tile
