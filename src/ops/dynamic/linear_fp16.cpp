#include "ops/dynamic/linear_fp16.h"

#include <torch/library.h>

namespace jitquant::ops {

void Fp16LinearPlan::run(const Operands& operands, void* output, Part part) const {
  // The input of a piece stays in a core's cache.
  constexpr int64_t kPieceFloats = 96 << 10;
  forEachRowPiece(part.rows, kPieceFloats / weight_->inFeatures(), weight_->tileRows(), [&](Range piece) {
    weight_->multiply(operands.x.data, operands.x.stride, outputFrom(0, output, operands.epilogue),
                      {piece.begin, piece.end, part.columns.begin, part.columns.end});
  });
}

namespace {

at::Tensor linearFp16(const at::Tensor& x, const c10::intrusive_ptr<PackedLinearFp16>& weight,
                      std::string_view activation, const OptionalTensor& residual) {
  const char* op = "linear_fp16";
  const FloatRows input(op, "x", x);
  checkFeatures(op, "x", input.features, weight->inFeatures());
  const Fp16LinearPlan plan(*weight, x.sizes());
  const FloatEpilogueArguments ending(op, plan.output(), activation, residual);
  return ending.finish(execute(plan, {input, ending.epilogue()}));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedLinearFp16();
  m.def("linear_fp16(Tensor x, " JITQUANT_PACKED_LINEAR_FP16 " weight, " JITQUANT_FLOAT_EPILOGUE_SCHEMA
        ") -> Tensor",
        linearFp16);
}

}  // namespace jitquant::ops
