#pragma once

#include <torch/library.h>

#include "ops/static/layers/layer.h"
#include "ops/weights/packed_conv.h"

namespace jitquant::ops {

// For a weight that isWinograd().
at::Tensor convolveWinograd(const LayerCall& call, const PackedConv& weight, const ImageShape& shape,
                            const ConvAxes& axes);

// Must follow the definition of the class PackedConv.
void defineWinogradOps(torch::Library& m);

}  // namespace jitquant::ops
