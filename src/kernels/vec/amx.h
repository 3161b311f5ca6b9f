// AVX-512 VNNI, whose list of tiles has one for the matrix unit.
#pragma once

#include "kernels/vec/avx512_vnni.h"
