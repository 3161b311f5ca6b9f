#pragma once

#include <vector>

#include "kernels/depthwise.h"
#include "kernels/epilogue_tester.h"

namespace jitquant::kernels {

// Runs a conv kernel on random data with every kind of output, against a plain loop:
//
//   ConvTester{.outputs = 24, .kernel = 3, .stride = 2}.testDense(isa);
struct ConvTester {
  int64_t batch = 1;
  int64_t height = 1;  // of the output
  int64_t width = 1;
  int64_t inputs = 8;  // channels; a depthwise layer has as many as outputs
  int64_t outputs = 16;
  int64_t kernel = 1;
  int64_t stride = 1;
  // Only for testSliding.
  int64_t padding = 0;
  int64_t dilation = 1;
  int32_t inputZeroPoint = 131;
  bool asymmetric = false;
  bool inPieces = false;         // as when sums may overflow
  int32_t greatestWeight = 128;  // in magnitude
  int32_t greatestLevel = 255;
  // Input rows at each end of an image that hold zeros, and that testDense lets the kernel skip.
  int64_t zeroRows = 0;
  // The kernel is asked to leave out these leading pixels (rows, for testSliding) and columns.
  int64_t skippedPixels = 0;
  int64_t skippedColumns = 0;

  // Gives whether the kernel tried to pair steps.
  bool testDense(Isa isa) const;
  void testDepthwise(Isa isa) const;
  void testNarrowGroups(Isa isa) const;  // of `inputs` channels each
  void testSliding(Isa isa) const;
};

}  // namespace jitquant::kernels
