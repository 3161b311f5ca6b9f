// How much an operator has to do, and how that divides.
//
// Cost is counted in int8 multiply-adds, of which a core does about a hundred per cycle.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/packed_matrix.h"

namespace jitquant::ops {

// Of reading, converting and writing one element.
inline constexpr int64_t kElementCost = 16;
// Of moving one byte as it is.
inline constexpr int64_t kCopyCost = kElementCost / 4;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Part `index` of [0, count), cut into `parts` at multiples of `step`.
inline Range partOf(int64_t count, int64_t step, int64_t parts, int64_t index) {
  const int64_t steps = kernels::divideUp(count, step);
  return {steps * index / parts * step, std::min(count, steps * (index + 1) / parts * step)};
}

// A rectangle of some Work.
struct Part {
  Range rows;
  Range columns;
};

// Work cut into parts that are not empty, and about equal.
struct Split {
  int64_t size() const { return rowParts * columnParts; }
  Part operator[](int64_t index) const {
    return {partOf(rows, rowStep, rowParts, index / columnParts),
            partOf(columns, kernels::kPanelColumns, columnParts, index % columnParts)};
  }

  int64_t rows, rowStep, columns;
  int64_t rowParts, columnParts;
};

// Rows that can be computed in any order, and the columns of each if it is a multiply. Rows may be cut
// anywhere, and columns at multiples of kernels::kPanelColumns.
class Work {
 public:
  Work() = default;  // none
  // Splits fall at multiples of `step`.
  static Work ofRows(int64_t rows, int64_t rowCost, int64_t step = 1) {
    Work work;
    work.rows_ = rows;
    work.rowStep_ = step;
    work.cost_ = rows * rowCost;
    return work;
  }
  // A row for each element. Threads do not share a cache line of bytes.
  static Work ofElements(int64_t count, int64_t elementCost) { return ofRows(count, elementCost, 64); }
  // `rowBytes` is how much input a row brings in; it is below `depth` where windows overlap.
  static Work ofMultiply(int64_t rows, int64_t columns, int64_t depth, int64_t rowBytes);

  bool isEmpty() const { return rows_ == 0; }
  int64_t cost() const { return cost_; }
  Part whole() const { return {{0, rows_}, {0, columns_}}; }
  // Into at most `parts`, such that the slowest ends soonest.
  Split split(int64_t parts) const;

 private:
  int64_t multiplyCost(int64_t rows, int64_t columns) const;

  int64_t rows_ = 0, rowStep_ = 1, columns_ = 1;
  int64_t depth_ = 0, rowBytes_ = 0;
  int64_t cost_ = 0;
};

}  // namespace jitquant::ops
