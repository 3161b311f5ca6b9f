// The C++ API's choice for each layer: weights are rounded to nearest, with a scale for each channel.
#pragma once

#include "passes/policy/choice.h"

namespace jitquant::api {

std::vector<passes::LayerChoice> chooseLayers(const std::vector<passes::Layer>& layers);

}  // namespace jitquant::api
