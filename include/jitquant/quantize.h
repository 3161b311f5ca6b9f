// Quantization of a TorchScript module from C++: prepare it, run typical inputs through it, and convert it.
// Link jitquant::passes. Each function leaves its argument as it was, and throws c10::Error for bad input.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace jitquant {

enum class QConfig : uint8_t {
  Float,
  // Static for convolutions, and dynamic for all else.
  Int8,
  // Scales from each row of each input, so no calibration is needed. Convolutions stay in float.
  DynamicInt8,
  // Weights in half precision, without calibration. Convolutions stay in float.
  Float16,
};

// By module path. "" is the whole model, and a longer path overrides a shorter one.
using QConfigDict = std::map<std::string, QConfig>;

struct Options {
  // Also quantize the layers that have too little to gain from it.
  bool everyLayer = false;
};

// A module that computes what `model` does, and observes the inputs that are run through it, by one thread
// at a time. `model` must be in eval mode.
torch::jit::Module prepare(const torch::jit::Module& model,
                           const QConfigDict& qconfigs = {{"", QConfig::Int8}}, const Options& options = {});

// A frozen, quantized module with the same methods. Attributes become constants, but for those at the
// paths in `preserved`.
torch::jit::Module convert(const torch::jit::Module& prepared,
                           const std::vector<std::string>& preserved = {});

}  // namespace jitquant
