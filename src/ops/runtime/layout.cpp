#include "ops/runtime/layout.h"

#include <c10/util/safe_numerics.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "kernels/transpose.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/tensors.h"

namespace jitquant::ops {
namespace {

at::DimVector stridesInOrder(at::IntArrayRef sizes, at::IntArrayRef order) {
  at::DimVector strides(sizes.size());
  int64_t stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    strides[*dim] = stride;
    stride *= std::max<int64_t>(sizes[*dim], 1);
  }
  return strides;
}

struct SourceAxis {
  int64_t size = 1;
  int64_t stride = 0;  // in the source
};

// The dimensions of `x` in the order of the target strides, merged wherever the source allows.
c10::SmallVector<SourceAxis, 6> mergedAxes(const at::Tensor& x, at::IntArrayRef strides) {
  at::DimVector order(x.dim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  c10::SmallVector<SourceAxis, 6> axes;
  for (const int64_t dim : order) {
    const SourceAxis axis{x.size(dim), x.stride(dim)};
    if (axis.size == 1) continue;
    if (!axes.empty() && axes.back().stride == axis.size * axis.stride) {
      axes.back() = {axes.back().size * axis.size, axis.stride};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

// Does the copy if it is a batch of matrix transpositions, as between contiguous and channels-last.
bool tryTranspose(const at::Tensor& x, const at::Tensor& output) {
  if (x.scalar_type() != at::kByte && x.scalar_type() != at::kFloat) return false;
  auto axes = mergedAxes(x, output.strides());
  if (axes.size() == 2) axes.insert(axes.begin(), SourceAxis{});
  if (axes.size() != 3 || axes[1].stride != 1) return false;
  const SourceAxis batch = axes[0];
  const int64_t columns = axes[1].size;
  const SourceAxis rows = axes[2];

  // Threads share out the longer side, in strips.
  constexpr int64_t kStrip = 64;
  const bool byRows = rows.size > columns;
  const int64_t length = byRows ? rows.size : columns;
  const int64_t strips = kernels::divideUp(length, kStrip);
  const int64_t size = x.element_size();
  const auto* source = static_cast<const uint8_t*>(x.const_data_ptr());
  auto* target = static_cast<uint8_t*>(output.mutable_data_ptr());
  const auto transpose = JITQUANT_DISPATCH(activeIsa(), kernels::transpose);
  parallelRanges(
      batch.size * strips, kStrip * std::min(rows.size, columns) * kElementCost, 1, [&](Range range) {
        for (int64_t item = range.begin; item < range.end; ++item) {
          const int64_t image = item / strips;
          const int64_t start = item % strips * kStrip;
          const int64_t count = std::min(kStrip, length - start);
          transpose(
              {.input = source + (image * batch.stride + start * (byRows ? rows.stride : 1)) * size,
               .output = target + (image * rows.size * columns + start * (byRows ? 1 : rows.size)) * size,
               .elementSize = static_cast<int>(size),
               .rows = byRows ? count : rows.size,
               .columns = byRows ? columns : count,
               .inputStride = rows.stride,
               .outputStride = rows.size});
        }
      });
  return true;
}

}  // namespace

at::Tensor withDimOrder(const at::Tensor& x, at::IntArrayRef order) {
  const at::DimVector strides = stridesInOrder(x.sizes(), order);
  const at::Tensor result = laidOutAs(x, strides);
  return result.strides() == at::IntArrayRef(strides) ? result : result.as_strided(x.sizes(), strides);
}

at::DimVector channelsLastStrides(at::IntArrayRef sizes, int64_t channelDim) {
  at::DimVector strides(sizes.size(), 1);
  int64_t stride = std::max<int64_t>(sizes[channelDim], 1);
  for (int64_t dim = std::ssize(sizes) - 1; dim >= 0; --dim) {
    if (dim == channelDim) continue;
    strides[dim] = stride;
    // The product wraps only for sizes that allocation goes on to refuse.
    c10::mul_overflows(stride, std::max<int64_t>(sizes[dim], 1), &stride);
  }
  return strides;
}

bool isLaidOutAs(at::IntArrayRef sizes, at::IntArrayRef own, at::IntArrayRef strides) {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && own[dim] != strides[dim]) return std::ranges::count(sizes, 0) > 0;
  }
  return true;
}

at::Tensor laidOutAs(const at::Tensor& x, at::IntArrayRef strides) {
  if (isLaidOutAs(x, strides)) return x;
  at::Tensor output = emptyStrided(x.sizes(), strides, x.scalar_type());
  if (!tryTranspose(x, output)) output.copy_(x.detach());
  return output;
}

}  // namespace jitquant::ops
