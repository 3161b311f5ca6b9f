#include "ops/runtime/float_rows.h"

#include "ops/runtime/arguments.h"

namespace jitquant::ops {
namespace {

// The distance between rows, if features are adjacent and the leading dimensions collapse into one.
std::optional<int64_t> uniformRowStride(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor.size(-1);
  if (tensor.stride(-1) != 1) return std::nullopt;
  int64_t stride = 0, rows = 1;
  for (int64_t d = tensor.dim() - 2; d >= 0; --d) {
    if (tensor.size(d) == 1) continue;
    if (rows == 1) stride = tensor.stride(d);
    if (tensor.stride(d) != stride * rows) return std::nullopt;
    rows *= tensor.size(d);
  }
  return stride;
}

}  // namespace

FloatRows::FloatRows(const char* op, const char* name, const at::Tensor& source) {
  checkTensor(op, name, source, {at::kFloat});
  TORCH_CHECK_VALUE(source.dim() > 0, "jitquant::", op, ": ", name,
                    " is a scalar, but needs a dimension of features");
  const std::optional<int64_t> uniform = uniformRowStride(source);
  tensor = uniform ? source : emptyActivation(source.sizes(), at::kFloat).copy_(source.detach());
  data = tensor.const_data_ptr<float>();
  count = rowCount(source.sizes());
  features = source.size(-1);
  stride = uniform.value_or(features);
}

}  // namespace jitquant::ops
