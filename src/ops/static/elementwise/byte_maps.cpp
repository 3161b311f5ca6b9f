#include "ops/static/elementwise/byte_maps.h"

#include <torch/library.h>

#include "kernels/relu.h"
#include "kernels/table.h"
#include "ops/runtime/active_isa.h"

namespace jitquant::ops {

void ReluPlan::run(const Operands& operands, void* output, Part part) const {
  const int64_t start = part.rows.begin;
  JITQUANT_DISPATCH(activeIsa(), kernels::relu)(operands.q + start, operands.zeroPoint,
                                                static_cast<uint8_t*>(output) + start, part.rows.size());
}

void TablePlan::run(const Operands& operands, void* output, Part part) const {
  const int64_t start = part.rows.begin;
  JITQUANT_DISPATCH(activeIsa(), kernels::applyTable)(
      operands.q + start, operands.table, static_cast<uint8_t*>(output) + start, part.rows.size());
}

namespace {

at::Tensor relu(const at::Tensor& q, int64_t zeroPoint) {
  checkTensor("relu", "q", q, {at::kByte});
  const auto zero = static_cast<uint8_t>(checkedZeroPoint("relu", "zero_point", zeroPoint));
  const at::Tensor input = dense(q);
  return execute(ReluPlan(TensorSpec::of(input)), {input.const_data_ptr<uint8_t>(), zero});
}

at::Tensor applyTable(const at::Tensor& q, const at::Tensor& table) {
  checkTensor("apply_table", "q", q, {at::kByte});
  checkTensor("apply_table", "table", table, {at::kByte});
  TORCH_CHECK_VALUE(table.numel() == kernels::kTableSize, "jitquant::apply_table: table must have ",
                    kernels::kTableSize, " elements, but has ", table.numel());
  const at::Tensor input = dense(q), entries = table.contiguous();
  return execute(TablePlan(TensorSpec::of(input)),
                 {input.const_data_ptr<uint8_t>(), entries.const_data_ptr<uint8_t>()});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("relu(Tensor q, int zero_point) -> Tensor", &relu);
  m.def("apply_table(Tensor q, Tensor table) -> Tensor", &applyTable);
}

}  // namespace jitquant::ops
