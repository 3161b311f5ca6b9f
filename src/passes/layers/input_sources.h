// Where a convolution's input comes from, which says what ways of rounding it are cheap.
#pragma once

#include "passes/ir/ir.h"

namespace jitquant::passes {

// See Layer::source.
const char* sourceOfInput(Node* layer);

// See Layer::producer. Null if there is none.
Node* exclusiveProducer(Node* layer);

// Multiplies each channel of a static convolution's input by its gain.
void insertGains(Node* layer, const at::Tensor& gains, int64_t spatialDims);

}  // namespace jitquant::passes
