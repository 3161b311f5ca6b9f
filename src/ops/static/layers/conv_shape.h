#pragma once

#include "ops/weights/conv_geometry.h"

namespace jitquant::ops {

// The shapes of one call of a conv.
struct ConvShape {
  // Raises unless the input fits the geometry.
  ConvShape(const ConvGeometry& geometry, at::IntArrayRef inputSizes)
      : input(geometry.name(), "x", inputSizes, geometry.dims()) {
    TORCH_CHECK(input.channels == geometry.inChannels() && (volume(input.extents) > 0 || input.batch == 0),
                "jitquant::", geometry.name(), ": x must have ", geometry.inChannels(),
                " channels and no empty spatial dimension, but its shape is ", inputSizes);
    outputExtents = geometry.outputExtents(input.extents);
    axes = geometry.directAxes(input.extents, outputExtents);
    directSizes = input.with(geometry.directChannels(), {axes[0].output, axes[1].output, axes[2].output});
  }

  ImageShape input;
  Extents outputExtents{};
  // Of the ordinary conv that the kernels run. Only a transposed conv with a stride has other sizes itself.
  ConvAxes axes;
  at::DimVector directSizes;
};

}  // namespace jitquant::ops
