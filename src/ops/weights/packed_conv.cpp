#include "ops/weights/packed_conv.h"

#include <algorithm>
#include <cstring>

#include "kernels/winograd.h"
#include "ops/runtime/tensors.h"

namespace jitquant::ops {
namespace {

constexpr const char* kWinogradPrepack = "conv2d_winograd_prepack";

Extents directKernel(const ConvGeometry& geometry) {
  return {geometry.directAxis(0).kernel, geometry.directAxis(1).kernel, geometry.directAxis(2).kernel};
}

WeightColumns checkedColumns(const PlainWeight& weight, const ConvGeometry& geometry) {
  const int64_t scaleCount = weight.values.size(geometry.transposed() ? 1 : 0);
  return {geometry.prepackName(), weight,           geometry.outChannels(), scaleCount,
          geometry.groups(),      geometry.phases()};
}

// Calls visit(index in a transposed conv's weight, index in its ordinary conv's).
template <class Visit>
void forEachTransposedWeight(const ConvGeometry& geometry, Visit visit) {
  const Extents kernel = trailingExtents(geometry.weightSizes(), geometry.dims());
  const Extents direct = directKernel(geometry);
  const int64_t inputs = geometry.inChannels() / geometry.groups();
  const int64_t outputs = geometry.outChannels() / geometry.groups();
  for (int64_t tap = 0; tap < volume(kernel); ++tap) {
    const Extents position{tap / kernel[2] / kernel[1], tap / kernel[2] % kernel[1], tap % kernel[2]};
    int64_t directTap = 0;
    int64_t phase = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const ConvGeometry::Place place = geometry.placeOfTap(axis, position[axis]);
      directTap = directTap * direct[axis] + place.index;
      phase = phase * geometry.phasesAlong(axis) + place.phase;
    }
    for (int64_t in = 0; in < geometry.inChannels(); ++in) {
      const int64_t firstColumn = (in / inputs * geometry.phases() + phase) * outputs;
      const int64_t channel = in % inputs;
      for (int64_t out = 0; out < outputs; ++out) {
        visit((in * outputs + out) * volume(kernel) + tap,
              ((firstColumn + out) * inputs + channel) * volume(direct) + directTap);
      }
    }
  }
}

// A weight that adds nothing: each of its columns holds `length` zero points.
at::Tensor idleWeight(const WeightColumns& columns, int64_t length) {
  at::Tensor values = emptyWeight({columns.count(), length}, at::kChar);
  for (int64_t column = 0; column < columns.count(); ++column)
    std::memset(values.mutable_data_ptr<int8_t>() + column * length, columns.zeroPoint(column), length);
  return values;
}

// Taps that a phase does not have hold the zero point.
at::Tensor splitIntoPhases(const at::Tensor& values, const ConvGeometry& geometry,
                           const WeightColumns& columns) {
  at::Tensor direct =
      idleWeight(columns, geometry.inChannels() / geometry.groups() * volume(directKernel(geometry)));
  auto* target = direct.mutable_data_ptr<int8_t>();
  const auto* source = values.const_data_ptr<int8_t>();
  forEachTransposedWeight(geometry, [&](int64_t from, int64_t to) { target[to] = source[from]; });
  return direct;
}

at::Tensor mergePhases(const at::Tensor& direct, const ConvGeometry& geometry) {
  at::Tensor values = emptyWeight(geometry.weightSizes(), at::kChar);
  auto* target = values.mutable_data_ptr<int8_t>();
  const auto* source = direct.const_data_ptr<int8_t>();
  forEachTransposedWeight(geometry, [&](int64_t to, int64_t from) { target[to] = source[from]; });
  return values;
}

// How many neighbouring groups to pack as one, which has idle weights between them. Alone, a group of a few
// channels would leave most lanes idle, and pay for an epilogue of its own.
int64_t groupsToJoin(const ConvGeometry& geometry) {
  constexpr int64_t kFewInputs = 7;
  const int64_t groups = geometry.groups();
  const int64_t inputs = geometry.inChannels() / groups, outputs = geometry.directChannels() / groups;
  if (inputs == 1 || inputs > kFewInputs || (inputs == 4 && outputs == 4)) return 1;
  // Two of these are a narrow group.
  if (inputs == 2 && outputs == 2 && groups % 2 == 0) return 2;
  int64_t joined = std::max<int64_t>(kernels::kBlockColumns / outputs, 1);
  while (groups % joined != 0) --joined;
  return joined;
}

// The weights of the model's own groups within those of `groups` joined ones.
at::Tensor ownGroups(const at::Tensor& values, int64_t groups, int64_t joined) {
  const int64_t outputs = values.size(0) / groups / joined;
  return values.view({groups, joined, outputs, joined, -1}).diagonal(0, 1, 3).permute({0, 3, 1, 2});
}

bool isSlidingWindow(const ConvGeometry& geometry) {
  const ConvAxis height = geometry.directAxis(1);
  const ConvAxis width = geometry.directAxis(2);
  // So few channels would leave most of a vector idle, while the other kernel fills it with several pixels.
  constexpr int64_t kFewChannels = 8;
  if (width.stride == 1 && geometry.inChannels() <= kFewChannels) return false;
  return geometry.dims() == 2 && height.kernel == width.kernel && width.kernel % 2 == 1 &&
         width.kernel >= 3 && width.kernel <= kernels::kLargestSlidingWindow && width.stride <= 2;
}

template <class Layout>
PlacedForm<Layout> packAs(const Layout& layout, const at::Tensor& values, int64_t copies = 1) {
  at::Tensor packed = emptyWeight(layout.bytes(), at::kChar).zero_();
  auto* target = packed.mutable_data_ptr<int8_t>();
  const auto* source = values.const_data_ptr<int8_t>();
  for (int64_t channel = 0; channel < copies * layout.channels; ++channel) {
    const int8_t* column = source + channel % layout.channels * layout.columnLength();
    for (int64_t i = 0; i < layout.columnLength(); ++i) target[layout.index(channel, i)] = column[i];
  }
  return {layout, packed};
}

template <class Layout>
at::Tensor valuesOf(const PlacedForm<Layout>& form) {
  const Layout& layout = form.layout;
  at::Tensor values = emptyWeight({layout.channels, layout.columnLength()}, at::kChar);
  auto* target = values.mutable_data_ptr<int8_t>();
  const auto* source = form.data();
  for (int64_t channel = 0; channel < layout.channels; ++channel) {
    for (int64_t i = 0; i < layout.columnLength(); ++i) *target++ = source[layout.index(channel, i)];
  }
  return values;
}

at::Tensor valuesOf(const MatrixForm& form) { return form.matrices.unpack(); }
at::Tensor valuesOf(const WinogradForm& form) { return form.matrices.unpack(); }

}  // namespace

ConvGeometry winogradGeometry(const char* op, const at::Tensor& weight, at::IntArrayRef padding) {
  TORCH_CHECK_VALUE(weight.dim() == 2 && weight.numel() > 0 &&
                        weight.size(0) % kernels::kWinogradPositions == 0 &&
                        weight.size(1) <= kernels::kMaxWinogradChannels,
                    "jitquant::", op, ": weight must have shape [16 * outputs, inputs] with 1 to ",
                    kernels::kMaxWinogradChannels, " inputs, but has ", weight.sizes());
  perAxis(op, "padding", padding, 2, 0);
  const at::Tensor shaped =
      emptyWeight({}, at::kChar).expand({weight.size(0) / kernels::kWinogradPositions, weight.size(1), 3, 3});
  return {{2, false, 1, padding, 0, 1}, shaped};
}

PackedConv::PackedConv(const PlainWeight& weight, Winograd settings)
    : geometry_((checkTensor(kWinogradPrepack, "weight", weight.values, {at::kChar}),
                 winogradGeometry(kWinogradPrepack, weight.values, settings.padding))),
      columns_(kWinogradPrepack, weight, geometry_.outChannels(), weight.values.size(0), 1,
               kernels::kWinogradPositions),
      layout_{.channels = geometry_.inChannels()} {
  TORCH_CHECK_VALUE(!columns_.from(0).zeroPoints, "jitquant::", kWinogradPrepack,
                    ": zero_points must all be 0");
  const at::Tensor values = columns_.toSigned(weight.values);
  columns_.summarize(values);
  form_ = WinogradForm{{values, columns_, layout_, kernels::kWinogradPositions}};
}

PackedConv::PackedConv(const PlainWeight& weight, ConvGeometry geometry)
    : geometry_(std::move(geometry)), columns_(checkedColumns(weight, geometry_)) {
  at::Tensor values = columns_.toSigned(weight.values);
  if (geometry_.transposed()) values = splitIntoPhases(values, geometry_, columns_);
  columns_.summarize(values);

  const int64_t joined = groupsToJoin(geometry_);
  groups_ = geometry_.groups() / joined;
  if (joined > 1) {
    const at::Tensor wide = idleWeight(columns_, joined * values.numel() / columns_.count());
    const at::Tensor own = ownGroups(wide, groups_, joined);
    own.copy_(values.view(own.sizes()));
    values = wide;
  }
  const ConvAxis width = geometry_.directAxis(2);
  layout_ = {.channels = geometry_.inChannels() / groups_,
             .taps = volume(directKernel(geometry_)),
             .tapsPerSegment = groups_ == 1 && width.dilation == 1 ? width.kernel : 1};
  form_ = packDirect(values);
}

PackedConv::Form PackedConv::packDirect(const at::Tensor& signedValues) const {
  const int64_t groups = groups_, columns = columns_.count(), channels = layout_.channels;
  const bool isSymmetric = columns_.from(0).zeroPoints == nullptr;
  // Only the multiply has a tile for sums that could pass 32 bits.
  if (groups > 1 && !columns_.mayOverflow()) {
    const bool isNarrow = channels == 4 || channels == 8 || channels == 16;
    if (groups >= 4 && isNarrow && columns == geometry_.inChannels() && isSymmetric) {
      return packAs(kernels::NarrowGroupLayout{columns, layout_.taps, channels}, signedValues);
    }
    if (channels == 1 && columns == groups && isSymmetric && isSlidingWindow(geometry_)) {
      return packAs(kernels::SlidingLayout{columns, geometry_.directAxis(2).kernel}, signedValues);
    }
    if (channels == 1 && columns <= groups * kernels::kMaxRepeats) {
      const kernels::DepthwiseLayout layout{columns, layout_.taps};
      return packAs(layout, signedValues, layout.copies());
    }
  }
  return MatrixForm{{signedValues, columns_, layout_, groups}};
}

PlainWeight PackedConv::unpack() const {
  at::Tensor values = std::visit([](const auto& form) { return valuesOf(form); }, form_);
  if (isWinograd()) return columns_.withValues(values);
  if (groups_ != geometry_.groups())
    values = ownGroups(values, groups_, geometry_.groups() / groups_).contiguous();
  return columns_.withValues(geometry_.transposed() ? mergePhases(values, geometry_)
                                                    : values.view(geometry_.weightSizes()));
}

}  // namespace jitquant::ops
