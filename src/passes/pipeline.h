// The passes in their order. Each function returns a new module and leaves its argument as it was.
#pragma once

#include <set>

#include "passes/training/training.h"

namespace jitquant::passes {

// A module that computes what `module` does, and observes it.
Module prepare(const Module& module, const ObserverFactory& factory);

// A trainable module that rounds what the converted one will. `observers` only decide where.
Module prepareQat(const Module& module, const ObserverFactory& observers, const QuantizerFactory& quantizers);

// With `debug`, float ops between quantize and dequantize stand where the fused ops would.
Module convert(const Module& prepared, const Chooser& chooser, bool debug,
               const std::vector<std::string>& preserved);

// A frozen float module with batch norms folded into convolutions. Its ops remember their paths.
Module fuseConvBn(const Module& module);

// The paths that settings can refer to.
std::set<std::string> modulePaths(const Module& module);

}  // namespace jitquant::passes
