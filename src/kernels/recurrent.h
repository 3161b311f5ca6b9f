// One row of one step of a recurrent cell, after its multiplies. Gates are in torch's order.
#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

struct CellStep {
  const float* fromInput;   // x W_ih^T + b_ih, [gates, units]
  const float* fromHidden;  // h W_hh^T + b_hh, [gates, units]
  float* state;             // updated in place: c of an LSTM, h of a GRU
  float* hidden;            // receives the new h
  int64_t units;
};

template <Isa>
void lstmStep(const CellStep& step);

template <Isa>
void gruStep(const CellStep& step);

}  // namespace jitquant::kernels
