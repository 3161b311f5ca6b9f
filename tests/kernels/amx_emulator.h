// Lets the AMX kernels run, slowly, on a CPU that has only their AVX-512 part.
#pragma once

#include "kernels/isa.h"

namespace jitquant::kernels {

// Whether `isa` can run once its missing instructions are emulated, which this call arranges.
bool emulate(Isa isa);

}  // namespace jitquant::kernels
