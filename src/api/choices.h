// The C++ API's choice for each layer: weights are rounded to nearest, with a scale for each channel.
#pragma once

#include "passes/policy/policy.h"

namespace jitquant::api {

// For layers with the observers of observers.h.
std::vector<passes::LayerChoice> chooseLayers(const std::vector<passes::Layer>& layers);

}  // namespace jitquant::api
