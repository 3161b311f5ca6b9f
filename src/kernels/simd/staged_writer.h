// Applies an Epilogue, activation included, to values that wait in a small tile of memory. The work
// is done out of line, so the activations are compiled once and take no registers from a caller's loop.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET {

// Rows of up to four vectors. Row r goes to element index + r * stride of the epilogue's arrays.
struct StagedRows {
  int64_t index;
  int64_t stride;
  int count;           // of values in a row
  int64_t column = 0;  // the first value's place among the gains
};

// In `tile`, which is overwritten, each row takes as many whole vectors as it needs.
void writeStaged(const Epilogue& epilogue, const StagedRows& target, F32* tile, int rows);

// Takes rows one after another, and has written them all by the end of its scope.
class StagedWriter {
 public:
  static constexpr int kMostRowsAtOnce = 8;

  JITQUANT_INLINE StagedWriter(const Epilogue& epilogue, const StagedRows& target)
      : epilogue_(epilogue), target_(target), vectors_((target.count + kLanes - 1) / kLanes) {}
  StagedWriter(const StagedWriter&) = delete;
  StagedWriter& operator=(const StagedWriter&) = delete;
  JITQUANT_INLINE ~StagedWriter() { flush(); }

  // Vectors past the row's count are ignored.
  template <int kRows, int kVectors>
  JITQUANT_INLINE void push(const F32 (&values)[kRows][kVectors]) {
    static_assert(kRows <= kMostRowsAtOnce && kVectors <= 4);
    F32* next = tile_ + int64_t{rows_} * vectors_;
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r, next += vectors_) {
      JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) next[v] = values[r][v];
    }
    rows_ += kRows;
    if (rows_ >= kRowsPerFlush) [[unlikely]]
      flush();
  }

  JITQUANT_INLINE void push(const F32 (&row)[4]) {
    const F32 values[1][4] = {{row[0], row[1], row[2], row[3]}};
    push(values);
  }

  // Says where the rows that are pushed next go. There must be none waiting that go elsewhere.
  JITQUANT_INLINE void expect(int64_t index) { target_.index = index - rows_ * target_.stride; }

  // The same, but those that wait may go anywhere.
  JITQUANT_INLINE void moveTo(int64_t index) {
    if (index != target_.index + rows_ * target_.stride) flush();
    expect(index);
  }

 private:
  static constexpr int kRowsPerFlush = 3 * kMostRowsAtOnce;

  JITQUANT_INLINE void flush() {
    if (rows_ > 0) writeStaged(epilogue_, target_, tile_, rows_);
    target_.index += rows_ * target_.stride;
    rows_ = 0;
  }

  const Epilogue& epilogue_;
  StagedRows target_;
  int vectors_;
  int rows_ = 0;
  F32 tile_[(kRowsPerFlush + kMostRowsAtOnce) * 4];
};

}  // namespace jitquant::kernels::JITQUANT_SET
