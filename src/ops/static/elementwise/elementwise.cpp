#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <torch/library.h>

#include <cmath>

#include "kernels/add.h"
#include "kernels/relu.h"
#include "kernels/table.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/tensors.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {
namespace {

constexpr int64_t kCacheLine = 64;

// With the sizes and strides that aten's binary operators give.
at::Tensor emptyResult(const at::Tensor& a, const at::Tensor& b, at::ScalarType dtype) {
  // The iterator is slow to build and does not reuse memory, so its commonest answers are given here.
  if (a.sizes() == b.sizes()) {
    if (a.is_contiguous() && b.is_contiguous()) return emptyActivation(a.sizes(), dtype);
    if (a.is_contiguous(at::MemoryFormat::ChannelsLast) && b.is_contiguous(at::MemoryFormat::ChannelsLast))
      return emptyChannelsLast(a.sizes(), 1, dtype);
  }
  constexpr int64_t kLarge = 1 << 15;
  if (a.numel() >= kLarge && a.is_non_overlapping_and_dense() && at::is_expandable_to(b.sizes(), a.sizes())) {
    return emptyStrided(a.sizes(), a.strides(), dtype);
  }
  const at::Tensor undefined;
  return at::TensorIteratorConfig()
      .set_check_mem_overlap(false)
      .check_all_same_dtype(false)
      .declare_static_dtype_and_device(dtype, at::kCPU)
      .add_output(undefined)
      .add_const_input(a)
      .add_const_input(b)
      .build()
      .output();
}

at::Tensor broadcastLike(const at::Tensor& x, const at::Tensor& output) {
  return laidOutAs(x.sizes() == output.sizes() ? x : x.expand(output.sizes()), output.strides());
}

using Bound = std::optional<double>;

template <int kSign>
at::Tensor addScaled(const at::Tensor& a, double aScale, int64_t aZeroPoint, const at::Tensor& b,
                     double bScale, int64_t bZeroPoint, const at::Scalar& alpha, Bound scale,
                     int64_t zeroPoint, Bound min, Bound max) {
  const char* op = kSign > 0 ? "add" : "sub";
  checkTensor(op, "a", a, {at::kByte});
  checkTensor(op, "b", b, {at::kByte});
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const float inputScale = format.relative(checkedScale(op, "a_scale", aScale));
  const int32_t inputZeroPoint = checkedZeroPoint(op, "a_zero_point", aZeroPoint);
  const auto otherScale = static_cast<float>(kSign * alpha.toDouble() * checkedScale(op, "b_scale", bScale));
  TORCH_CHECK_VALUE(std::isfinite(otherScale), "jitquant::", op, ": alpha times b_scale must be finite");

  at::Tensor output = emptyResult(a, b, format.dtype());
  const at::Tensor first = broadcastLike(a, output);
  const at::Tensor second = broadcastLike(b, output);
  kernels::Epilogue epilogue = format.epilogue(output);
  format.addResidual(epilogue, second, otherScale, checkedZeroPoint(op, "b_zero_point", bZeroPoint));
  const auto* input = first.const_data_ptr<uint8_t>();
  parallelRanges(output.numel(), kElementCost, kCacheLine, [&](Range range) {
    JITQUANT_DISPATCH(activeIsa(), kernels::add)(input, inputScale, inputZeroPoint, epilogue, range.begin,
                                                 range.end);
  });
  return output;
}

at::Tensor add(const at::Tensor& a, double aScale, int64_t aZeroPoint, const at::Tensor& b, double bScale,
               int64_t bZeroPoint, Bound scale, int64_t zeroPoint, Bound min, Bound max) {
  return addScaled<1>(a, aScale, aZeroPoint, b, bScale, bZeroPoint, 1, scale, zeroPoint, min, max);
}

// Undoes `expand`.
at::Tensor withoutRepeats(at::Tensor x) {
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (x.stride(dim) == 0 && x.size(dim) > 1) x = x.narrow(dim, 0, 1);
  }
  return x;
}

// Whether `factors` has one value per channel, or per image and channel, of a channels-last output.
bool scalesChannels(const at::Tensor& factors, const at::Tensor& output) {
  const int64_t channelDim = 1 + factors.dim() - output.dim();
  if (output.dim() < 3 || channelDim < 0 || factors.size(channelDim) != output.size(1)) return false;
  return c10::multiply_integers(factors.sizes().slice(channelDim + 1)) == 1 &&
         isLaidOutAs(output, channelsLastStrides(output.sizes(), 1));
}

at::Tensor mul(const at::Tensor& a, double aScale, int64_t aZeroPoint, const at::Tensor& b, double bScale,
               int64_t bZeroPoint, Bound scale, int64_t zeroPoint, Bound min, Bound max) {
  const char* op = "mul";
  Operand large(op, "a", a, aScale, aZeroPoint), small(op, "b", b, bScale, bZeroPoint);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  if (!large.suitsKernels() || !small.suitsKernels())
    return format.finish(op, large.real().mul(small.real()));
  large.tensor = withoutRepeats(a);
  small.tensor = withoutRepeats(b);
  if (small.tensor.numel() > large.tensor.numel()) std::swap(large, small);
  at::Tensor output = emptyResult(a, b, format.dtype());
  if (output.numel() == 0) return output;
  const kernels::Epilogue epilogue = format.epilogue(output);
  const at::Tensor first = broadcastLike(large.tensor, output);
  const kernels::RealValues input = large.valuesIn(first);

  if (scalesChannels(small.tensor, output)) {
    const at::Tensor factors = small.real().contiguous();
    const int64_t channels = output.size(1);
    transformChannels(op, {input, factors.numel() / channels, output.numel() / factors.numel(), channels},
                      factors.const_data_ptr<float>(), nullptr, epilogue);
    return output;
  }
  const at::Tensor second = broadcastLike(small.tensor, output);
  const kernels::RealValues factors = small.valuesIn(second);
  parallelRanges(output.numel(), 2 * kElementCost, kCacheLine, [&](Range range) {
    const bool finite = JITQUANT_DISPATCH(activeIsa(), kernels::affine)(
        input.from(range.begin), factors.from(range.begin), nullptr, range.size(), epilogue, range.begin);
    checkFinite(op, "the result", finite || !epilogue.bytes);
  });
  return output;
}

// Calls kernel(source, target, count) on parts of `q` and of a result with its layout.
template <class Kernel>
at::Tensor mapBytes(const at::Tensor& q, int64_t cost, Kernel kernel) {
  const at::Tensor input = dense(q);
  at::Tensor output = emptyStrided(input.sizes(), input.strides(), at::kByte);
  const auto* source = input.const_data_ptr<uint8_t>();
  auto* target = output.mutable_data_ptr<uint8_t>();
  parallelRanges(output.numel(), cost, kCacheLine,
                 [&](Range range) { kernel(source + range.begin, target + range.begin, range.size()); });
  return output;
}

at::Tensor relu(const at::Tensor& q, int64_t zeroPoint) {
  checkTensor("relu", "q", q, {at::kByte});
  const auto zero = static_cast<uint8_t>(checkedZeroPoint("relu", "zero_point", zeroPoint));
  return mapBytes(q, kElementCost / 4, [zero](const uint8_t* source, uint8_t* target, int64_t count) {
    JITQUANT_DISPATCH(activeIsa(), kernels::relu)(source, zero, target, count);
  });
}

at::Tensor applyTable(const at::Tensor& q, const at::Tensor& table) {
  checkTensor("apply_table", "q", q, {at::kByte});
  checkTensor("apply_table", "table", table, {at::kByte});
  TORCH_CHECK_VALUE(table.numel() == kernels::kTableSize, "jitquant::apply_table: table must have ",
                    kernels::kTableSize, " elements, but has ", table.numel());
  const at::Tensor entries = table.contiguous();
  const auto* entry = entries.const_data_ptr<uint8_t>();
  return mapBytes(q, kElementCost, [entry](const uint8_t* source, uint8_t* target, int64_t count) {
    JITQUANT_DISPATCH(activeIsa(), kernels::applyTable)(source, entry, target, count);
  });
}

}  // namespace

#define JITQUANT_BINARY_SCHEMA(arguments) \
  "(" JITQUANT_OPERAND_SCHEMA("a") ", " JITQUANT_OPERAND_SCHEMA("b") ", " arguments ") -> Tensor"

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("add" JITQUANT_BINARY_SCHEMA(JITQUANT_EPILOGUE_SCHEMA), &add);
  m.def("add_scaled" JITQUANT_BINARY_SCHEMA("Scalar alpha, " JITQUANT_EPILOGUE_SCHEMA), &addScaled<1>);
  m.def("sub" JITQUANT_BINARY_SCHEMA("Scalar alpha=1, " JITQUANT_EPILOGUE_SCHEMA), &addScaled<-1>);
  m.def("mul" JITQUANT_BINARY_SCHEMA(JITQUANT_EPILOGUE_SCHEMA), &mul);
  m.def("relu(Tensor q, int zero_point) -> Tensor", &relu);
  m.def("apply_table(Tensor q, Tensor table) -> Tensor", &applyTable);
}

}  // namespace jitquant::ops
