// Where a convolution's input comes from, which says what ways of rounding it are cheap.
#pragma once

#include "passes/policy/layer.h"

namespace jitquant::passes {

bool isPointwise(Node* layer, const at::Tensor& weight);

InputSource sourceOfInput(Node* layer);

// See Layer::producer. Null if there is none.
Node* exclusiveProducer(Node* layer);

// Whether the layer alone reads the activation of another convolution, which can then apply its gains.
bool endsEpilogue(Node* layer);

}  // namespace jitquant::passes
