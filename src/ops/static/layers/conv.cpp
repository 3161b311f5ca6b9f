#include <torch/library.h>

#include <cstring>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/scratch.h"
#include "ops/static/layers/conv_input.h"
#include "ops/static/layers/conv_winograd.h"
#include "ops/weights/packed_conv.h"

namespace jitquant::ops {
namespace {

constexpr int64_t kDepthwiseTapCost = 2;

// One call of the ordinary conv that a PackedConv holds.
struct DirectConv {
  const LayerCall& call;
  const PackedConv& weight;
  const ImageShape& shape;
  ConvAxes axes;

  Extents outputExtents() const { return {axes[0].output, axes[1].output, axes[2].output}; }
  int64_t depthwisePixelCost() const {
    return weight.columns() * (weight.layout().taps * kDepthwiseTapCost + kElementCost);
  }

  at::Tensor run() const {
    const at::DimVector sizes = shape.with(weight.columns(), outputExtents());
    return call.run(sizes, channelsLastStrides(sizes, shape.channelDim), weight.largestOutput(call.xScale),
                    [&](const kernels::Epilogue& epilogue, float inputScale) {
                      weight.slides() ? slide(epilogue, inputScale) : gather(epilogue, inputScale);
                    });
  }

  void slide(const kernels::Epilogue& epilogue, float inputScale) const {
    const at::Tensor input = channelsLastBytes(call, shape);
    const auto axis = [&](int i) {
      return kernels::SlidingDepthwiseArgs::Axis{axes[i].input, axes[i].output, axes[i].stride,
                                                 axes[i].padding};
    };
    const auto* bytes = input.const_data_ptr<uint8_t>();
    parallelRanges(shape.batch * axes[1].output, axes[2].output * depthwisePixelCost(), 1, [&](Range rows) {
      JITQUANT_DISPATCH(activeIsa(), kernels::slideDepthwise)
      ({bytes, axis(1), axis(2), inputScale, call.xZeroPoint, rows.begin, rows.end, epilogue, axes[2].kernel},
       weight.depthwiseWeights(true));
    });
  }

  void gather(const kernels::Epilogue& epilogue, float inputScale) const {
    const kernels::DepthLayout& layout = weight.layout();
    const int64_t groups = weight.geometry().groups();
    const int64_t groupColumns = weight.columns() / groups;
    const bool depthwise = weight.isDepthwise();
    const bool usesTile = !depthwise && !weight.hasNarrowGroups();
    const ConvInput input(call, shape, axes, depthwise ? groupColumns : 1,
                          usesTile && layout.depth() != layout.channels * layout.taps);
    const Scratch<int64_t> segmentOffsets(layout.segments());
    input.listSegments(layout.tapsPerSegment, segmentOffsets.data());
    const Scratch<uint32_t> liveSegments(axes[1].output);
    // A segment's last step can reach from padding into data, which only zero weights cancel.
    const bool skips =
        usesTile && !weight.matrix(0).zeroPoints && input.listLiveSegments(layout, liveSegments.data());

    const auto runPart = [&](Range pixels, Range columns) {
      input.forEachPiece(
          pixels, usesTile ? weight.matrix(0).tile->rowStep : kernels::kNarrowGroupPixels,
          [&](Range piece, const uint8_t* window) {
            const kernels::ConvArgs args{.input = window,
                                         .grid = input.grid(),
                                         .segmentOffsets = segmentOffsets.data(),
                                         .segments = layout.segments(),
                                         .inputScale = inputScale,
                                         .inputZeroPoint = call.xZeroPoint,
                                         .pixelBegin = piece.begin,
                                         .pixelEnd = piece.end,
                                         .columnBegin = columns.begin,
                                         .columnEnd = columns.end,
                                         .outputStride = weight.columns(),
                                         .epilogue = epilogue,
                                         .liveSegments = skips ? liveSegments.data() : nullptr};
            if (usesTile) return multiplyGroups(args);
            if (!depthwise)
              return JITQUANT_DISPATCH(activeIsa(), kernels::convolveNarrowGroups)(
                  args, weight.narrowGroupWeights());
            JITQUANT_DISPATCH(activeIsa(), kernels::convolveDepthwise)(args, weight.depthwiseWeights(false));
          });
    };
    const int64_t pixels = shape.batch * volume(outputExtents());
    if (!usesTile) {
      const int64_t pixelCost =
          depthwise ? depthwisePixelCost() : weight.columns() * (layout.depth() + kElementCost);
      parallelRanges(pixels, pixelCost, 1, [&](Range part) { runPart(part, {0, weight.columns()}); });
    } else {
      parallelMultiply(pixels, groupColumns, layout.depth() * groups, input.bytesPerOutputPixel(), runPart);
    }
  }

  // The same range of columns in every group.
  void multiplyGroups(kernels::ConvArgs args) const {
    const uint8_t* window = args.input;
    for (int64_t group = 0; group < weight.geometry().groups(); ++group) {
      const kernels::PackedMatrix matrix = weight.matrix(group);
      args.input = window + group * weight.layout().channels;
      args.outputStart = group * matrix.columns;
      JITQUANT_DISPATCH(activeIsa(), kernels::convolve)(args, matrix);
    }
  }
};

// Puts each phase of a transposed conv's result in its place.
at::Tensor interleavePhases(const at::Tensor& phased, const DirectConv& direct, const Extents& extents) {
  const ConvGeometry& geometry = direct.weight.geometry();
  const ImageShape& shape = direct.shape;
  at::Tensor output =
      emptyChannelsLast(shape.with(geometry.outChannels(), extents), shape.channelDim, phased.scalar_type());
  const int64_t groupBytes = geometry.outChannels() / geometry.groups() * phased.element_size();
  const int64_t groupStride = geometry.phases() * groupBytes;
  const int64_t pixelStride = geometry.groups() * groupStride;
  const int64_t widthPhases = geometry.phasesAlong(2);
  const auto* source = static_cast<const uint8_t*>(phased.const_data_ptr());
  auto* result = static_cast<uint8_t*>(output.mutable_data_ptr());
  const int64_t lineBytes = extents[2] * geometry.groups() * groupBytes;

  parallelRanges(shape.batch * extents[0] * extents[1], lineBytes * kElementCost, 1, [&](Range lines) {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t plane = line / extents[1];
      const auto d = geometry.placeOfOutput(0, plane % extents[0]);
      const auto h = geometry.placeOfOutput(1, line % extents[1]);
      const int64_t sourceLine =
          (plane / extents[0] * direct.axes[0].output + d.index) * direct.axes[1].output + h.index;
      const uint8_t* first = source + sourceLine * direct.axes[2].output * pixelStride +
                             (d.phase * geometry.phasesAlong(1) + h.phase) * widthPhases * groupBytes;
      uint8_t* target = result + line * lineBytes;
      auto w = geometry.placeOfOutput(2, 0);
      for (int64_t x = 0; x < extents[2]; ++x) {
        const uint8_t* pixel = first + w.index * pixelStride + w.phase * groupBytes;
        for (int64_t group = 0; group < geometry.groups(); ++group, target += groupBytes) {
          std::memcpy(target, pixel + group * groupStride, groupBytes);
        }
        if (++w.phase == widthPhases) w = {w.index + 1, 0};
      }
    }
  });
  return output;
}

at::Tensor convolve(const LayerCall& call, const PackedConv& weight) {
  const ConvGeometry& geometry = weight.geometry();
  const ImageShape shape(call.op, "x", call.x, geometry.dims());
  TORCH_CHECK(shape.channels == geometry.inChannels() && (volume(shape.extents) > 0 || shape.batch == 0),
              "jitquant::", call.op, ": x must have ", geometry.inChannels(),
              " channels and no empty spatial dimension, but its shape is ", call.x.sizes());
  const Extents extents = geometry.outputExtents(shape.extents);
  const ConvAxes axes = geometry.directAxes(shape.extents, extents);
  if (weight.isWinograd()) return convolveWinograd(call, weight, shape, axes);
  if (geometry.phases() == 1) return DirectConv{call, weight, shape, axes}.run();

  LayerCall phasedCall = call;
  phasedCall.residual = nullptr;
  if (call.residual) phasedCall.format = OutputFormat();
  const DirectConv direct{phasedCall, weight, shape, axes};
  const at::Tensor output = interleavePhases(direct.run(), direct, extents);
  return call.residual ? call.finish(output) : output;
}

template <int kDims, bool kTransposed>
const PackedConv& checkedKind(const c10::intrusive_ptr<PackedConv>& weight) {
  const ConvGeometry& geometry = weight->geometry();
  TORCH_CHECK_TYPE(geometry.dims() == kDims && geometry.transposed() == kTransposed,
                   "jitquant::", convName(kDims, kTransposed), ": weight was packed by ",
                   geometry.prepackName());
  return *weight;
}

template <int kDims, bool kTransposed>
at::Tensor conv(const at::Tensor& x, double xScale, int64_t xZeroPoint,
                const c10::intrusive_ptr<PackedConv>& weight, std::optional<double> scale, int64_t zeroPoint,
                std::optional<double> min, std::optional<double> max,
                const std::optional<at::Tensor>& residual, double residualScale, int64_t residualZeroPoint,
                std::string_view activation, double alpha, const std::optional<at::Tensor>& gains) {
  const char* op = convName(kDims, kTransposed);
  const at::Tensor output = convolve({op,
                                      x,
                                      xScale,
                                      xZeroPoint,
                                      {op, scale, zeroPoint, min, max},
                                      residual,
                                      residualScale,
                                      residualZeroPoint,
                                      {op, activation, alpha, gains, weight->columns()}},
                                     checkedKind<kDims, kTransposed>(weight));
  // A residual that could not be fused may have decided the layout.
  return residual ? channelsLast(output, output.dim() - kDims - 1) : output;
}

template <int kDims, bool kTransposed>
UnpackedWeight unpack(const c10::intrusive_ptr<PackedConv>& weight) {
  TORCH_CHECK_TYPE(!weight->isWinograd(), "jitquant::", convName(kDims, kTransposed),
                   "_unpack: weight is in Winograd form. Use conv2d_winograd_unpack.");
  return checkedKind<kDims, kTransposed>(weight).unpack().asTuple();
}

template <int kDims>
c10::intrusive_ptr<PackedConv> prepack(const at::Tensor& weight, const at::Tensor& scales,
                                       const at::Tensor& zeroPoints, const std::optional<at::Tensor>& bias,
                                       at::IntArrayRef stride, at::IntArrayRef padding,
                                       at::IntArrayRef dilation, int64_t groups) {
  return c10::make_intrusive<PackedConv>(
      PlainWeight{weight, scales, zeroPoints, bias},
      ConvGeometry({kDims, false, stride, padding, 0, dilation, groups}, weight));
}

template <int kDims>
c10::intrusive_ptr<PackedConv> prepackTransposed(const at::Tensor& weight, const at::Tensor& scales,
                                                 const at::Tensor& zeroPoints,
                                                 const std::optional<at::Tensor>& bias,
                                                 at::IntArrayRef stride, at::IntArrayRef padding,
                                                 at::IntArrayRef outputPadding, int64_t groups,
                                                 at::IntArrayRef dilation) {
  return c10::make_intrusive<PackedConv>(
      PlainWeight{weight, scales, zeroPoints, bias},
      ConvGeometry({kDims, true, stride, padding, outputPadding, dilation, groups}, weight));
}

template <int kDims, bool kTransposed>
void defineConv(torch::Library& m) {
  const std::string name = convName(kDims, kTransposed);
  const std::string list = c10::str(", int[", kDims, "] ");
  const std::string start =
      c10::str(name, "_prepack(" JITQUANT_WEIGHT_SCHEMA "=None", list, "stride=1", list, "padding=0");
  if constexpr (kTransposed) {
    m.def(
        c10::str(start, list, "output_padding=0, int groups=1", list, "dilation=1) -> " JITQUANT_PACKED_CONV)
            .c_str(),
        &prepackTransposed<kDims>);
  } else {
    m.def(c10::str(start, list, "dilation=1, int groups=1) -> " JITQUANT_PACKED_CONV).c_str(),
          &prepack<kDims>);
  }
  m.def((name + "_unpack(" JITQUANT_PACKED_CONV " packed) -> (" JITQUANT_WEIGHT_SCHEMA ")").c_str(),
        &unpack<kDims, kTransposed>);
  m.def((name + JITQUANT_LAYER_SCHEMA(JITQUANT_PACKED_CONV)).c_str(), &conv<kDims, kTransposed>);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.class_<PackedConv>("PackedConv")
      .def_pickle([](const c10::intrusive_ptr<PackedConv>& self) { return self->save(); },
                  [](const PackedState& state) { return PackedConv::load(state); });
  defineConv<1, false>(m);
  defineConv<2, false>(m);
  defineConv<3, false>(m);
  defineConv<1, true>(m);
  defineConv<2, true>(m);
  defineConv<3, true>(m);
  defineWinogradOps(m);
}

}  // namespace jitquant::ops
