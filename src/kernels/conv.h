// Convolutions of up to three dimensions on channels-last input that is already padded. A linear
// layer is the case of one tap.
#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/isa.h"
#include "kernels/packed_matrix.h"

namespace jitquant::kernels {

// Where the window of each output pixel starts in the input. Pixels are numbered in the output's
// order, through the whole batch. Axes are depth, height and width.
struct WindowGrid {
  int64_t sizes[3] = {1, 1, 1};  // of the output
  int64_t steps[3] = {};         // in bytes, from one window to the next
  int64_t imageStep = 0;

  [[gnu::always_inline]] int64_t offset(int64_t pixel) const {
    int64_t bytes = 0;
    for (int axis = 2; axis >= 0; --axis) {
      bytes += pixel % sizes[axis] * steps[axis];
      pixel /= sizes[axis];
    }
    return bytes + pixel * imageStep;
  }
};

struct ConvArgs {
  const uint8_t* input = nullptr;  // the window of pixelBegin
  WindowGrid grid;
  // From a window's start to each of its segments, which are read in whole steps of kDepthStep.
  const int64_t* segmentOffsets = nullptr;
  int64_t segments = 1;
  float inputScale = 1;  // in the output's units
  int32_t inputZeroPoint = 0;
  int64_t pixelBegin = 0;
  int64_t pixelEnd = 0;
  int64_t columnBegin = 0;  // a multiple of kBlockColumns
  int64_t columnEnd = 0;
  // Column c of pixel p is element outputStart + p * outputStride + c of the epilogue's arrays.
  int64_t outputStart = 0;
  int64_t outputStride = 0;
  Epilogue epilogue;
  // Optional, per height of the output: a bit for each segment that may hold anything but zeros.
  // At least one is set. Tiles skip the segments before the first and after the last.
  const uint32_t* liveSegments = nullptr;
  uint8_t* pairingSpace = nullptr;  // optional: see paired_steps.h
};

template <Isa>
void convolve(const ConvArgs& args, const PackedMatrix& matrix);

}  // namespace jitquant::kernels
