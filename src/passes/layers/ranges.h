#pragma once

#include <map>

#include "passes/policy/observers.h"

namespace jitquant::passes {

// By the name of the observer.
using Ranges = std::map<std::string, RangeOrReason>;

// Reads each activation's observer once, and annotates the uses that it watched with its parameters.
Ranges annotateRanges(const Module& module, const Module& observers, const RangeReader& read);

}  // namespace jitquant::passes
