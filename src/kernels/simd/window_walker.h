#pragma once

#include "kernels/conv.h"
#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET {

// Lists the starts of consecutive windows, dividing only when it is made.
class WindowWalker {
 public:
  explicit WindowWalker(const ConvArgs& args)
      : grid_(args.grid), input_(args.input), liveSegments_(args.liveSegments) {
    int64_t pixel = args.pixelBegin;
    for (int axis = 2; axis >= 0 && pixel > 0; --axis) {
      position_[axis] = pixel % grid_.sizes[axis];
      pixel /= grid_.sizes[axis];
    }
  }

  // `liveSegments` gets those of each window, if the arguments have them.
  void next(const uint8_t** starts, int count, uint32_t* liveSegments = nullptr) {
    while (count > 0) {
      const int run = stepCount(grid_.sizes[2] - position_[2], count);
      const uint8_t* const first = input_ + offset_;
      const int64_t step = grid_.steps[2];
      for (int i = 0; i < run; ++i) starts[i] = first + i * step;
      if (liveSegments && liveSegments_) {
        const uint32_t live = liveSegments_[position_[1]];
        for (int i = 0; i < run; ++i) *liveSegments++ = live;
      }
      starts += run;
      count -= run;
      position_[2] += run;
      offset_ += run * step;
      for (int axis = 2; axis >= 0 && position_[axis] == grid_.sizes[axis]; --axis) {
        position_[axis] = 0;
        offset_ +=
            (axis > 0 ? grid_.steps[axis - 1] : grid_.imageStep) - grid_.sizes[axis] * grid_.steps[axis];
        if (axis > 0) ++position_[axis - 1];
      }
    }
  }

 private:
  const WindowGrid& grid_;
  const uint8_t* input_;
  const uint32_t* liveSegments_;
  int64_t offset_ = 0;
  int64_t position_[3] = {};
};

}  // namespace jitquant::kernels::JITQUANT_SET
