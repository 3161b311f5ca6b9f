// Runs a quantized model. Nothing here names jitquant: linking its runtime registers the operators.
#include <c10/core/GradMode.h>
#include <torch/csrc/jit/mobile/import.h>
#include <torch/csrc/jit/mobile/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

#include "pickles.h"

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: run MODEL.pt|MODEL.ptl INPUTS.pt OUTPUT.pt\n";
    return 2;
  }
  const std::string model = argv[1];
  const std::vector<c10::IValue> inputs = argumentsOf(readPickle(argv[2]));

  const c10::NoGradGuard noGrad;
  const c10::IValue output = model.ends_with(".ptl") ? torch::jit::_load_for_mobile(model).forward(inputs)
                                                     : torch::jit::load(model).forward(inputs);
  writePickle(output, argv[3]);
} catch (const c10::Error& error) {
  std::cerr << error.what_without_backtrace() << "\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
