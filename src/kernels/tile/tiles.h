// The tiles of the instruction set that is being compiled.
//
// A set's header in `lists` defines two types. `Tiles` is its TileList. `GeneralTile` serves the matrices
// that a kernel packs for itself, so it must take any weights whose sums fit 32 bits.
#pragma once

#include "kernels/vec/vec.h"

// clang-format off
#include JITQUANT_SET_HEADER(kernels/tile/lists)
// clang-format on
