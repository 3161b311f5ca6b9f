#pragma once

#include "kernels/conv.h"
#include "ops/runtime/parallel.h"
#include "ops/static/layers/layer.h"
#include "ops/weights/conv_geometry.h"

namespace jitquant::ops {

// The whole input as channels-last uint8, for kernels that need no padding.
at::Tensor channelsLastBytes(const LayerCall& call, const ImageShape& shape);

// A conv's input as the kernels want it: padded, channels-last uint8. Input that is already so is
// read in place. Any other is staged by each thread, a piece at a time, just before it is used.
class ConvInput {
 public:
  // Each channel is repeated `repeats` times. `readsPastSegments` says that the kernel may read a
  // few bytes after a window.
  ConvInput(const LayerCall& call, const ImageShape& shape, const ConvAxes& axes, int64_t repeats,
            bool readsPastSegments);

  const kernels::WindowGrid& grid() const { return grid_; }
  // From a window's start to every `tapsPerSegment`th tap.
  void listSegments(int64_t tapsPerSegment, int64_t* offsets) const;
  // Fills in ConvArgs::liveSegments and returns true, where rows of padding are zeros worth skipping.
  bool listLiveSegments(const kernels::DepthLayout& layout, uint32_t* live) const;
  int64_t bytesPerOutputPixel() const;

  // Calls use(pixels, the window of the first) on consecutive pieces of a range of output pixels.
  // They are cut at multiples of `step`.
  void forEachPiece(Range pixels, int64_t step, c10::function_ref<void(Range, const uint8_t*)> use) const;

 private:
  void stage(Range paddedPixels, uint8_t* target) const;
  void convert(int64_t image, int64_t depth, int64_t row, Range columns, uint8_t* target) const;

  const LayerCall& call_;
  const ConvAxes& axes_;
  int64_t channels_;
  int64_t repeats_;
  at::Tensor source_;  // channels-last, unless planar_
  bool planar_ = false;
  bool inPlace_ = false;
  Extents sizes_{};    // of one image as the kernels see it
  Extents strides_{};  // likewise, in bytes
  kernels::WindowGrid grid_;
};

}  // namespace jitquant::ops
