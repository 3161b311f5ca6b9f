// AVX-512 VNNI, with the matrix unit for multiplies that have enough rows.
#pragma once

#include "kernels/vec/avx512_vnni.h"

#define JITQUANT_BAND_HEADER "kernels/tile/amx.h"
