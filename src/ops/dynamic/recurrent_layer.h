// One direction of one LSTM or GRU layer, over a whole sequence, for int8 and fp16 weights.
#pragma once

#include <c10/util/ArrayRef.h>

#include <cstdint>

namespace jitquant::ops {

enum class Cell : uint8_t { lstm, gru };

// Rows are in the order of a packed sequence: step by step, and no step has more than the one before.
template <class Weight>
struct RecurrentLayer {
  Cell cell;
  const Weight *inputWeight, *hiddenWeight;
  const Weight* projection;     // optional
  c10::IntArrayRef stepStarts;  // the first row of each step, and then the number of rows
  bool reverse;
  const float* input;
  int64_t inputStride;
  float* output;
  int64_t outputStride;
  float* hidden;     // [batch, output features]: the initial state, which becomes the final one
  float* cellState;  // [batch, units] likewise, for an LSTM
};

// The sizes must have been checked.
template <class Weight>
void runRecurrentLayer(const RecurrentLayer<Weight>& layer);

}  // namespace jitquant::ops
