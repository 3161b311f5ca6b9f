#include <ATen/TensorIterator.h>
#include <torch/library.h>

#include "kernels/add.h"
#include "kernels/relu.h"
#include "ops/active_isa.h"
#include "ops/arguments.h"
#include "ops/layout.h"
#include "ops/parallel.h"
#include "ops/tensors.h"

namespace jitquant::ops {
namespace {

constexpr int64_t kCacheLine = 64;

// With the sizes and strides that aten's binary operators give.
at::Tensor emptyResult(const at::Tensor& a, const at::Tensor& b, at::ScalarType dtype) {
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

at::Tensor add(const at::Tensor& a, double aScale, int64_t aZeroPoint, const at::Tensor& b, double bScale,
               int64_t bZeroPoint, std::optional<double> scale, int64_t zeroPoint, std::optional<double> min,
               std::optional<double> max) {
  const char* op = "add";
  checkTensor(op, "a", a, {at::kByte});
  checkTensor(op, "b", b, {at::kByte});
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const float inputScale = format.relative(checkedScale(op, "a_scale", aScale));
  const int32_t inputZeroPoint = checkedZeroPoint(op, "a_zero_point", aZeroPoint);

  at::Tensor output = emptyResult(a, b, format.dtype());
  const at::Tensor first = broadcastLike(a, output);
  const at::Tensor second = broadcastLike(b, output);
  kernels::Epilogue epilogue = format.epilogue(output);
  format.addResidual(epilogue, second, checkedScale(op, "b_scale", bScale),
                     checkedZeroPoint(op, "b_zero_point", bZeroPoint));
  const auto* input = first.const_data_ptr<uint8_t>();
  parallelRanges(output.numel(), kElementCost, kCacheLine, [&](Range range) {
    JITQUANT_DISPATCH(activeIsa(), kernels::add)(input, inputScale, inputZeroPoint, epilogue, range.begin,
                                                 range.end);
  });
  return output;
}

at::Tensor relu(const at::Tensor& q, int64_t zeroPoint) {
  checkTensor("relu", "q", q, {at::kByte});
  const auto zero = static_cast<uint8_t>(checkedZeroPoint("relu", "zero_point", zeroPoint));
  const at::Tensor input = dense(q);
  at::Tensor output = emptyStrided(input.sizes(), input.strides(), at::kByte);
  const auto* source = input.const_data_ptr<uint8_t>();
  auto* target = output.mutable_data_ptr<uint8_t>();
  parallelRanges(output.numel(), kElementCost / 4, kCacheLine, [&](Range range) {
    JITQUANT_DISPATCH(activeIsa(), kernels::relu)(source + range.begin, zero, target + range.begin,
                                                  range.size());
  });
  return output;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(
      "add(Tensor a, float a_scale, int a_zero_point, Tensor b, float b_scale, int "
      "b_zero_point, " JITQUANT_EPILOGUE_SCHEMA ") -> Tensor",
      &add);
  m.def("relu(Tensor q, int zero_point) -> Tensor", &relu);
}

}  // namespace jitquant::ops
