// Runs a quantized model. Nothing here names jitquant: linking its runtime registers the operators.
#include <c10/core/GradMode.h>
#include <torch/csrc/jit/mobile/import.h>
#include <torch/csrc/jit/mobile/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>

#include "pickles.h"

// The full and the lite interpreter have different classes of module, which are called alike.
template <class Module>
c10::IValue run(Module model, const std::vector<c10::IValue>& inputs, int repeats) {
  const c10::NoGradGuard noGrad;
  std::vector<std::chrono::duration<double, std::milli>> times;
  for (int i = 0; i < repeats; ++i) {
    const auto start = std::chrono::steady_clock::now();
    model.forward(inputs);
    times.emplace_back(std::chrono::steady_clock::now() - start);
  }
  std::ranges::sort(times);
  if (repeats > 0) std::cout << times[repeats / 2].count() << " ms, the median of " << repeats << " calls\n";
  return model.forward(inputs);
}

int main(int argc, char** argv) try {
  if (argc != 4 && argc != 5) {
    std::cerr << "usage: run MODEL.pt|MODEL.ptl INPUTS.pt OUTPUT.pt [CALLS_TO_TIME]\n";
    return 2;
  }
  const std::string path = argv[1];
  const std::vector<c10::IValue> inputs = argumentsOf(readPickle(argv[2]));
  const int repeats = argc == 5 ? std::atoi(argv[4]) : 0;
  writePickle(path.ends_with(".ptl") ? run(torch::jit::_load_for_mobile(path), inputs, repeats)
                                     : run(torch::jit::load(path), inputs, repeats),
              argv[3]);
} catch (const c10::Error& error) {
  std::cerr << error.what_without_backtrace() << "\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
