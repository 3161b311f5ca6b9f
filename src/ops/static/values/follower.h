// Gives an operator between static layers the argument `quiet_below`, with which its scales are only a first
// guess.
#pragma once

#include <torch/library.h>

#include <string>

namespace jitquant::ops {

#define JITQUANT_FITTING_SCHEMA "float? quiet_below=None"
#define JITQUANT_FOLLOWER_FITTING_SCHEMA JITQUANT_FITTING_SCHEMA ", float faint_below=0."

void defineFollowerKernel(torch::Library& library, const std::string& schema, c10::KernelFunction kernel);

// In `schema`, an operand is a tensor followed by its scale and zero point, or three lists of those. The
// result has `float? scale` and `int zero_point`. `function` must take float32 for any operand, and give it
// if there is no scale.
template <class Function>
void defineFollower(torch::Library& library, const std::string& schema, Function* function) {
  defineFollowerKernel(library, schema, c10::KernelFunction::makeFromUnboxedRuntimeFunction(function));
}

}  // namespace jitquant::ops
