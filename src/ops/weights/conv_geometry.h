// The shapes of a convolution, and how a transposed one becomes an ordinary one.
//
// A transposed conv of stride s has s phases per axis: output position s * q + phase (before
// padding is cut off) depends on a window of the input that moves with q. So it runs as one
// stride-1 conv with a set of output channels per phase, and the phases are then interleaved.
#pragma once

#include <vector>

#include "ops/runtime/spatial.h"

namespace jitquant::ops {

// An ordinary convolution along one axis, for an input of known size.
struct ConvAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;  // before the input; negative where it skips some

  // From the start of the first window to the end of the last.
  int64_t paddedSize() const { return (output - 1) * stride + (kernel - 1) * dilation + 1; }
  bool needsPadding() const { return padding != 0 || paddedSize() > input; }
};

using ConvAxes = std::array<ConvAxis, 3>;

const char* convName(int64_t dims, bool transposed);

class ConvGeometry {
 public:
  struct Arguments {
    int64_t dims = 0;
    bool transposed = false;
    at::IntArrayRef stride;
    at::IntArrayRef padding;
    at::IntArrayRef outputPadding;
    at::IntArrayRef dilation;
    int64_t groups = 1;
  };

  ConvGeometry(const Arguments& arguments, const at::Tensor& weight);
  static ConvGeometry load(at::IntArrayRef saved, const at::Tensor& weight);
  std::vector<int64_t> save() const;

  const char* name() const { return convName(dims_, transposed_); }
  const char* prepackName() const;
  int64_t dims() const { return dims_; }
  bool transposed() const { return transposed_; }
  int64_t groups() const { return groups_; }
  int64_t inChannels() const { return inChannels_; }
  int64_t outChannels() const { return outChannels_; }
  at::IntArrayRef weightSizes() const { return weightSizes_; }
  // Raises unless this is the geometry of that operator.
  void checkKind(int64_t dims, bool transposed) const;
  // Raises if the input is too small.
  Extents outputExtents(const Extents& input) const;

  // The ordinary conv that the kernels run. Its columns are [group][phase][channel].
  ConvAxis directAxis(int axis) const;
  ConvAxes directAxes(const Extents& input, const Extents& output) const;
  int64_t phases() const { return transposed_ ? volume(stride_) : 1; }
  int64_t directChannels() const { return outChannels_ * phases(); }

  // For transposed convs: where an output position lies in the ordinary conv's output, and which of
  // that conv's taps a tap of the weight becomes.
  struct Place {
    int64_t index;
    int64_t phase;
  };
  Place placeOfOutput(int axis, int64_t position) const;
  Place placeOfTap(int axis, int64_t tap) const;
  int64_t phasesAlong(int axis) const { return stride_[axis]; }

 private:
  int64_t dims_;
  bool transposed_;
  int64_t groups_;
  Extents stride_;
  Extents padding_;
  Extents outputPadding_;
  Extents dilation_;
  Extents kernel_{};
  int64_t inChannels_ = 0;
  int64_t outChannels_ = 0;
  at::DimVector weightSizes_;
};

}  // namespace jitquant::ops
