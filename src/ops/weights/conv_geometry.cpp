#include "ops/weights/conv_geometry.h"

#include "ops/weights/packed_weight.h"

namespace jitquant::ops {
namespace {

// Each phase of a transposed conv has its own copy of the parameters.
constexpr double kMaxPhases = 1 << 16;

}  // namespace

const char* convName(int64_t dims, bool transposed) {
  static constexpr const char* kNames[2][3] = {{"conv1d", "conv2d", "conv3d"},
                                               {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}};
  return kNames[transposed][dims - 1];
}

const char* ConvGeometry::prepackName() const {
  static constexpr const char* kNames[2][3] = {
      {"conv1d_prepack", "conv2d_prepack", "conv3d_prepack"},
      {"conv_transpose1d_prepack", "conv_transpose2d_prepack", "conv_transpose3d_prepack"}};
  return kNames[transposed_][dims_ - 1];
}

ConvGeometry::ConvGeometry(const Arguments& arguments, const at::Tensor& weight)
    : dims_(arguments.dims),
      transposed_(arguments.transposed),
      groups_(arguments.groups),
      stride_(perAxis(prepackName(), "stride", arguments.stride, dims_, 1)),
      padding_(perAxis(prepackName(), "padding", arguments.padding, dims_, 0)),
      outputPadding_(perAxis(prepackName(), "output_padding", arguments.outputPadding, dims_, 0)),
      dilation_(perAxis(prepackName(), "dilation", arguments.dilation, dims_, 1)) {
  const char* op = prepackName();
  checkWeightValues(op, weight, dims_ + 2);
  TORCH_CHECK(groups_ >= 1 && weight.size(0) % groups_ == 0, "jitquant::", op, ": groups (", groups_,
              ") must be positive and divide the first dimension of weight, whose shape is ", weight.sizes());
  weightSizes_.assign(weight.sizes().begin(), weight.sizes().end());
  kernel_ = trailingExtents(weight.sizes(), dims_);
  inChannels_ = weight.size(1) * groups_;
  outChannels_ = weight.size(0);
  if (transposed_) std::swap(inChannels_, outChannels_);
  double phases = 1;
  for (int axis = 0; axis < 3; ++axis) {
    TORCH_CHECK(outputPadding_[axis] < (transposed_ ? std::max(stride_[axis], dilation_[axis]) : 1),
                "jitquant::", op, ": output_padding ", arguments.outputPadding,
                " must be smaller than the stride or the dilation");
    phases *= static_cast<double>(stride_[axis]);
  }
  TORCH_CHECK(!transposed_ || phases <= kMaxPhases, "jitquant::", op, ": the product of stride ",
              arguments.stride, " must be at most ", kMaxPhases);
}

std::vector<int64_t> ConvGeometry::save() const {
  std::vector<int64_t> saved{dims_, transposed_, groups_};
  for (const Extents& values : {stride_, padding_, outputPadding_, dilation_}) {
    saved.insert(saved.end(), values.end() - dims_, values.end());
  }
  return saved;
}

ConvGeometry ConvGeometry::load(at::IntArrayRef saved, const at::Tensor& weight) {
  const int64_t dims = saved.empty() ? 0 : saved[0];
  TORCH_CHECK(dims >= 1 && dims <= 3 && std::ssize(saved) == 3 + 4 * dims && (saved[1] == 0 || saved[1] == 1),
              "jitquant: a saved conv has the impossible geometry ", saved, ". The file is damaged.");
  const auto list = [&](int64_t index) { return saved.slice(3 + index * dims, dims); };
  return {{dims, saved[1] == 1, list(0), list(1), list(2), list(3), saved[2]}, weight};
}

void ConvGeometry::checkKind(int64_t dims, bool transposed) const {
  TORCH_CHECK_TYPE(dims_ == dims && transposed_ == transposed, "jitquant::", convName(dims, transposed),
                   ": weight was packed by ", prepackName());
}

Extents ConvGeometry::outputExtents(const Extents& input) const {
  Extents output{};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t span = (kernel_[axis] - 1) * dilation_[axis] + 1;
    const int64_t room = input[axis] + 2 * padding_[axis] - span;
    if (transposed_) {
      output[axis] = (input[axis] - 1) * stride_[axis] + span + outputPadding_[axis] - 2 * padding_[axis];
    } else if (room >= 0) {
      output[axis] = room / stride_[axis] + 1;
    }
    TORCH_CHECK(output[axis] >= 1, "jitquant::", name(), ": x has a dimension of size ", input[axis],
                ", which is too small for a kernel that spans ", span, " with padding ", padding_[axis]);
  }
  return output;
}

ConvAxis ConvGeometry::directAxis(int axis) const {
  const int64_t stride = stride_[axis];
  const int64_t dilation = dilation_[axis];
  if (!transposed_)
    return {.kernel = kernel_[axis], .stride = stride, .dilation = dilation, .padding = padding_[axis]};
  const int64_t reach = (kernel_[axis] - 1) * dilation / stride;
  const int64_t tapStep = dilation % stride == 0 ? dilation / stride : 1;
  return {.kernel = reach / tapStep + 1, .dilation = tapStep, .padding = reach - padding_[axis] / stride};
}

ConvAxes ConvGeometry::directAxes(const Extents& input, const Extents& output) const {
  ConvAxes axes;
  for (int axis = 0; axis < 3; ++axis) {
    axes[axis] = directAxis(axis);
    axes[axis].input = input[axis];
    axes[axis].output = transposed_ ? placeOfOutput(axis, output[axis] - 1).index + 1 : output[axis];
  }
  return axes;
}

ConvGeometry::Place ConvGeometry::placeOfOutput(int axis, int64_t position) const {
  const int64_t shifted = position + padding_[axis] % stride_[axis];
  return {shifted / stride_[axis], shifted % stride_[axis]};
}

ConvGeometry::Place ConvGeometry::placeOfTap(int axis, int64_t tap) const {
  const ConvAxis direct = directAxis(axis);
  const int64_t offset = tap * dilation_[axis];
  return {direct.kernel - 1 - offset / stride_[axis] / direct.dilation, offset % stride_[axis]};
}

}  // namespace jitquant::ops
