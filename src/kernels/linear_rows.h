#pragma once

#include "kernels/float_output.h"
#include "kernels/packed_matrix.h"
#include "kernels/quantize_rows.h"

namespace jitquant::kernels {

// Quantized rows times int8 weights, as float. matrix.depth bytes must be readable in each row.
// `pairingSpace` is optional: see paired_steps.h.
template <Isa>
void linearRows(const QuantizedRows& input, const PackedMatrix& matrix, const FloatOutput& output,
                const OutputBlock& block, uint8_t* pairingSpace);

}  // namespace jitquant::kernels
