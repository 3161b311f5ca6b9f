// The views before and after attention, each as one operator. On short sequences, aten's own take as long
// as the attention between them.
#include <ATen/InferSize.h>
#include <ATen/TensorUtils.h>
#include <torch/library.h>

#include "ops/runtime/arguments.h"

namespace jitquant::ops {
namespace {

// A way to see the memory of a tensor.
struct View {
  explicit View(const at::Tensor& x) : offset(x.storage_offset()) {
    sizes.assign(x.sizes().begin(), x.sizes().end());
    strides.assign(x.strides().begin(), x.strides().end());
  }

  void swapHeads() {
    std::swap(sizes[1], sizes[2]);
    std::swap(strides[1], strides[2]);
  }

  // Fails if that needs a copy.
  bool reshape(at::IntArrayRef shape) {
    at::DimVector wanted = at::infer_size_dv(shape, c10::multiply_integers(sizes));
    auto found = at::detail::computeStride(sizes, strides, wanted);
    if (!found) return false;
    sizes = std::move(wanted);
    strides = std::move(*found);
    return true;
  }

  at::Tensor of(const at::Tensor& x) const {
    auto result = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(x.storage()),
                                                           x.key_set(), x.dtype());
    result.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
    return result;
  }

  at::DimVector sizes, strides;
  int64_t offset;
};

bool isOrdinary(const at::Tensor& x) {
  return isCpuTensorOf(x, at::kFloat) && x.dim() > 2 && x.numel() > 0 && !x.requires_grad();
}

at::Tensor splitHeads(const at::Tensor& x, at::IntArrayRef shape, int64_t start, std::optional<int64_t> end) {
  if (isOrdinary(x) && shape.size() > 2) {
    View view(x);
    const int64_t width = view.sizes.back(), last = end.value_or(width);
    if (start >= 0 && start < last && last <= width) {
      view.offset += start * view.strides.back();
      view.sizes.back() = last - start;
      if (view.reshape(shape)) {
        view.swapHeads();
        return view.of(x);
      }
    }
  }
  return (start == 0 && !end ? x : x.slice(-1, start, end)).reshape(shape).transpose(1, 2);
}

at::Tensor mergeHeads(const at::Tensor& x, at::IntArrayRef shape) {
  if (isOrdinary(x)) {
    View view(x);
    view.swapHeads();
    if (view.reshape(shape)) return view.of(x);
  }
  return x.transpose(1, 2).reshape(shape);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("split_heads(Tensor(a) x, int[] shape, int start=0, int? end=None) -> Tensor(a)", &splitHeads);
  m.def("merge_heads(Tensor(a) x, int[] shape) -> Tensor(a)", &mergeHeads);
}

}  // namespace jitquant::ops
