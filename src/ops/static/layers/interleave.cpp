#include "ops/static/layers/interleave.h"

#include <cstring>
#include <type_traits>

namespace jitquant::ops {

InterleavePlan::InterleavePlan(const ConvGeometry& geometry, const ConvShape& shape, at::ScalarType dtype)
    : Plan(TensorSpec::channelsLast(shape.input.with(geometry.outChannels(), shape.outputExtents),
                                    shape.input.channelDim, dtype)),
      geometry_(&geometry),
      axes_(shape.axes),
      extents_(shape.outputExtents),
      groupBytes_(geometry.outChannels() / geometry.groups() * static_cast<int64_t>(c10::elementSize(dtype))),
      lineBytes_(extents_[2] * geometry.groups() * groupBytes_) {
  work_ = Work::ofRows(shape.input.batch * extents_[0] * extents_[1], lineBytes_ * kElementCost);
}

void InterleavePlan::run(const Operands& operands, void* output, Part part) const {
  const ConvGeometry& geometry = *geometry_;
  const int64_t groupStride = geometry.phases() * groupBytes_;
  const int64_t pixelStride = geometry.groups() * groupStride;
  const int64_t widthPhases = geometry.phasesAlong(2);
  const auto* source = static_cast<const uint8_t*>(operands.phased);
  for (int64_t line = part.rows.begin; line < part.rows.end; ++line) {
    const int64_t plane = line / extents_[1];
    const auto d = geometry.placeOfOutput(0, plane % extents_[0]);
    const auto h = geometry.placeOfOutput(1, line % extents_[1]);
    const int64_t sourceLine = (plane / extents_[0] * axes_[0].output + d.index) * axes_[1].output + h.index;
    const uint8_t* first = source + sourceLine * axes_[2].output * pixelStride +
                           (d.phase * geometry.phasesAlong(1) + h.phase) * widthPhases * groupBytes_;
    uint8_t* target = static_cast<uint8_t*>(output) + line * lineBytes_;
    auto w = geometry.placeOfOutput(2, 0);
    for (int64_t x = 0; x < extents_[2]; ++x) {
      const uint8_t* pixel = first + w.index * pixelStride + w.phase * groupBytes_;
      const auto copyGroups = [&, groups = geometry.groups()](auto bytes) {
        for (int64_t group = 0; group < groups; ++group, target += bytes)
          std::memcpy(target, pixel + group * groupStride, bytes);
      };
      // A depthwise conv copies single elements, which are not worth a call each.
      if (groupBytes_ == 1) {
        copyGroups(std::integral_constant<int64_t, 1>());
      } else if (groupBytes_ == sizeof(float)) {
        copyGroups(std::integral_constant<int64_t, sizeof(float)>());
      } else {
        copyGroups(groupBytes_);
      }
      if (++w.phase == widthPhases) w = {w.index + 1, 0};
    }
  }
}

}  // namespace jitquant::ops
