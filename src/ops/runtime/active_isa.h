#pragma once

#include "kernels/isa.h"

namespace jitquant::ops {

// The set that JITQUANT_ISA names, or else the fastest that the CPU has. Fixed at first use, since
// weights are packed for it.
kernels::Isa activeIsa();

}  // namespace jitquant::ops
