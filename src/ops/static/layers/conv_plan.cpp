#include "ops/static/layers/conv_plan.h"

#include "ops/runtime/active_isa.h"
#include "ops/runtime/scratch.h"
#include "ops/static/layers/conv_winograd.h"

namespace jitquant::ops {

ConvPlan::ConvPlan(const PackedConv& weight, const ConvShape& shape, const TensorSpec& x,
                   at::ScalarType dtype)
    : Plan(TensorSpec::channelsLast(shape.directSizes, shape.input.channelDim, dtype)),
      weight_(&weight),
      axes_(shape.axes),
      channels_(weight.geometry().directChannels()),
      input_(TensorSpec::channelsLast(x.sizes, shape.input.channelDim, at::kByte)) {
  work_ = std::visit([&](const auto& form) { return plan(form, x, shape); }, weight.form());
}

Part ConvPlan::band(Range lines) const {
  const auto firstRow = [&](int64_t line) {
    if (weight_->isWinograd()) return winogradTilesBefore(axes_, line);
    return std::holds_alternative<SlidingForm>(weight_->form()) ? line : line * axes_[2].output;
  };
  return {{firstRow(lines.begin), firstRow(lines.end)}, work_.whole().columns};
}

bool ConvPlan::run(const Operands& operands, void* output, Part part) const {
  const double growth = weight_->isWinograd() ? kWinogradGrowth : 1;
  const Call call{operands.x,
                  operands.scaling(output, growth * weight_->columns().largestOutput(operands.x.scale)),
                  part};
  return std::visit([&](const auto& form) { return run(form, call); }, weight_->form());
}

const ConvInput& ConvPlan::planWindows(const TensorSpec& x, const ConvShape& shape, int64_t repeats,
                                       bool readsPastSegments) {
  const ConvInput::Source source = ConvInput::sourceFor(x, shape.input, repeats);
  if (source != ConvInput::Source::bytes) input_ = x;
  return windows_.emplace(weight_->geometry().name(), shape, source, repeats, readsPastSegments);
}

template <class Kernel>
bool ConvPlan::runWindows(const Call& call, Range columns, int64_t step, bool maySkipPadding,
                          const Kernel& kernel) const {
  const ConvInput& windows = *windows_;  // NOLINT(bugprone-unchecked-optional-access): planWindows set it
  const kernels::DepthLayout& layout = weight_->layout();
  const Scratch<int64_t> segmentOffsets(layout.segments());
  windows.listSegments(layout.tapsPerSegment, segmentOffsets.data());
  const Scratch<uint32_t> liveSegments(axes_[1].output);
  const bool skips = maySkipPadding && windows.listLiveSegments(layout, liveSegments.data());
  return windows.forEachPiece(call.x, call.part.rows, step, [&](Range piece, const uint8_t* window) {
    kernel({.input = window,
            .grid = windows.grid(),
            .segmentOffsets = segmentOffsets.data(),
            .segments = layout.segments(),
            .inputScale = call.scaling.inputScale,
            .inputZeroPoint = call.x.zeroPoint,
            .pixelBegin = piece.begin,
            .pixelEnd = piece.end,
            .columnBegin = columns.begin,
            .columnEnd = columns.end,
            .outputStride = channels_,
            .epilogue = call.scaling.epilogue,
            .liveSegments = skips ? liveSegments.data() : nullptr});
  });
}

int64_t ConvPlan::depthwisePixelCost() const {
  constexpr int64_t kTapCost = 2;
  return channels_ * (weight_->layout().taps * kTapCost + kElementCost);
}

// A column of the work is the same column of every group.
Work ConvPlan::plan(const MatrixForm& /*form*/, const TensorSpec& x, const ConvShape& shape) {
  const kernels::DepthLayout& layout = weight_->layout();
  const int64_t groups = weight_->groups();
  const ConvInput& windows = planWindows(x, shape, 1, layout.depth() != layout.channels * layout.taps);
  return Work::ofMultiply(pixels(), channels_ / groups, layout.depth() * groups,
                          windows.bytesPerOutputPixel());
}

bool ConvPlan::run(const MatrixForm& form, const Call& call) const {
  const WeightColumns& columns = weight_->columns();
  // A segment's last step can reach from padding into data, which only zero weights cancel.
  const bool maySkipPadding = call.x.zeroPoint == 0 && !columns.from(0).zeroPoints;
  const PairingScratch space(form.matrices, call.part.rows.size());
  return runWindows(call, call.part.columns, form.matrices.tile().rowStep, maySkipPadding,
                    [&](kernels::ConvArgs args) {
                      const uint8_t* window = args.input;
                      args.pairingSpace = space.data();
                      for (int64_t group = 0; group < weight_->groups(); ++group) {
                        const kernels::PackedMatrix matrix = form.matrices.matrix(columns, group);
                        args.input = window + group * weight_->layout().channels;
                        args.outputStart = group * matrix.columns;
                        JITQUANT_DISPATCH(activeIsa(), kernels::convolve)(args, matrix);
                      }
                    });
}

Work ConvPlan::plan(const DepthwiseForm& /*form*/, const TensorSpec& x, const ConvShape& shape) {
  planWindows(x, shape, channels_ / shape.input.channels, false);
  return Work::ofRows(pixels(), depthwisePixelCost());
}

bool ConvPlan::run(const DepthwiseForm& form, const Call& call) const {
  return runWindows(call, {0, channels_}, 1, false, [&](const kernels::ConvArgs& args) {
    JITQUANT_DISPATCH(activeIsa(), kernels::convolveDepthwise)(
        args, {weight_->columns().from(0), form.data(), form.layout});
  });
}

Work ConvPlan::plan(const NarrowGroupForm& /*form*/, const TensorSpec& x, const ConvShape& shape) {
  planWindows(x, shape, 1, false);
  return Work::ofRows(pixels(), channels_ * (weight_->layout().depth() + kElementCost));
}

bool ConvPlan::run(const NarrowGroupForm& form, const Call& call) const {
  return runWindows(call, {0, channels_}, kernels::kNarrowGroupPixels, false,
                    [&](const kernels::ConvArgs& args) {
                      JITQUANT_DISPATCH(activeIsa(), kernels::convolveNarrowGroups)(
                          args, {weight_->columns().from(0), form.data(), form.layout});
                    });
}

Work ConvPlan::plan(const SlidingForm& /*form*/, const TensorSpec& /*x*/, const ConvShape& shape) {
  return Work::ofRows(shape.input.batch * axes_[1].output, axes_[2].output * depthwisePixelCost());
}

bool ConvPlan::run(const SlidingForm& form, const Call& call) const {
  const auto axis = [&](int i) {
    return kernels::SlidingDepthwiseArgs::Axis{axes_[i].input, axes_[i].output, axes_[i].stride,
                                               axes_[i].padding, axes_[i].dilation};
  };
  const kernels::SlidingDepthwiseArgs args{call.x.bytes,
                                           axis(1),
                                           axis(2),
                                           call.scaling.inputScale,
                                           call.x.zeroPoint,
                                           call.part.rows.begin,
                                           call.part.rows.end,
                                           call.scaling.epilogue,
                                           form.layout.size};
  JITQUANT_DISPATCH(activeIsa(), kernels::slideDepthwise)(
      args, {weight_->columns().from(0), form.data(), form.layout.padded()});
  return true;
}

Work ConvPlan::plan(const WinogradForm& /*form*/, const TensorSpec& /*x*/, const ConvShape& shape) {
  const int64_t depth = kernels::kWinogradPositions * shape.input.channels;
  return Work::ofMultiply(winogradTilesBefore(axes_, shape.input.batch * axes_[1].output), channels_, depth,
                          depth);
}

bool ConvPlan::run(const WinogradForm& form, const Call& call) const {
  const auto axis = [&](int i) {
    return kernels::WinogradArgs::Axis{axes_[i].input, axes_[i].output, axes_[i].padding};
  };
  runWinogradTiles({.input = call.x.bytes,
                    .height = axis(1),
                    .width = axis(2),
                    .channels = weight_->layout().channels,
                    .inputScale = call.scaling.inputScale,
                    .inputZeroPoint = call.x.zeroPoint,
                    .columnBegin = call.part.columns.begin,
                    .columnEnd = call.part.columns.end,
                    .epilogue = call.scaling.epilogue},
                   form.matrices, weight_->columns(), call.part.rows);
  return true;
}

}  // namespace jitquant::ops
