#pragma once

#include <c10/util/FunctionRef.h>

#include "kernels/affine.h"
#include "kernels/conv.h"
#include "ops/runtime/tensor_spec.h"
#include "ops/runtime/work.h"
#include "ops/static/layers/conv_shape.h"

namespace jitquant::ops {

// A conv's input as the kernels want it: padded, channels-last uint8. Input that is already so is
// read in place. Any other is staged by each thread, a piece at a time, just before it is used.
class ConvInput {
 public:
  // What can be staged. Bytes and floats are channels-last, and planes are contiguous floats.
  enum class Source : uint8_t { bytes, floats, planes };

  // The source that takes the least work to make of `x`, if each channel is to be repeated `repeats` times.
  static Source sourceFor(const TensorSpec& x, const ImageShape& shape, int64_t repeats);

  // `readsPastSegments` says that the kernel may read a few bytes after a window.
  ConvInput(const char* op, const ConvShape& shape, Source source, int64_t repeats, bool readsPastSegments);

  const kernels::WindowGrid& grid() const { return grid_; }
  // From a window's start to every `tapsPerSegment`th tap.
  void listSegments(int64_t tapsPerSegment, int64_t* offsets) const;
  // Fills in ConvArgs::liveSegments and returns true, where rows of padding are worth skipping if they are
  // zeros.
  bool listLiveSegments(const kernels::DepthLayout& layout, uint32_t* live) const;
  int64_t bytesPerOutputPixel() const;

  // Calls use(pixels, the window of the first) on consecutive pieces of a range of output pixels, which are
  // cut at multiples of `step`. Stops and returns false at a NaN or an infinity.
  bool forEachPiece(const kernels::RealValues& x, Range pixels, int64_t step,
                    c10::function_ref<void(Range, const uint8_t*)> use) const;

 private:
  bool stage(const kernels::RealValues& x, Range paddedPixels, uint8_t* target) const;
  bool convert(const kernels::RealValues& x, int64_t image, int64_t depth, int64_t row, Range columns,
               uint8_t* target) const;

  ConvAxes axes_;
  int64_t channels_;
  int64_t repeats_;
  Source source_;
  bool inPlace_;
  Extents sizes_{};    // of one image as the kernels see it
  Extents strides_{};  // likewise, in bytes
  kernels::WindowGrid grid_;
};

}  // namespace jitquant::ops
