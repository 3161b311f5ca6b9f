// Quantizes a saved float model, with a list of batches for calibration.
#include <c10/core/GradMode.h>
#include <jitquant/quantize.h>
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

#include "pickles.h"

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: quantize FLOAT_MODEL.pt BATCHES.pt QUANTIZED.pt\n";
    return 2;
  }
  const c10::IValue batches = readPickle(argv[2]);
  TORCH_CHECK(batches.isList(), argv[2], " must hold a list of batches");

  const c10::NoGradGuard noGrad;
  torch::jit::Module prepared = jitquant::prepare(torch::jit::load(argv[1]));
  for (const c10::IValue& batch : batches.toListRef()) prepared.forward(argumentsOf(batch));
  jitquant::convert(prepared).save(argv[3]);
} catch (const c10::Error& error) {
  std::cerr << error.what_without_backtrace() << "\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
