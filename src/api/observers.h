// The observers of the C++ API. They keep the least and the greatest value that they see.
#pragma once

#include "passes/policy/observers.h"

namespace jitquant::api {

passes::ObserverFactory minMaxObservers();

// Raises unless `prepared` has these observers, and they have seen the inputs that they need.
void requireCalibration(const passes::Module& prepared);

// There is one if an activation's observer saw finite float32 tensors, and nothing else.
passes::RangeOrReason rangeOf(const passes::Module& observer);

}  // namespace jitquant::api
