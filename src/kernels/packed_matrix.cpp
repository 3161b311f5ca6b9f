#include "kernels/packed_matrix.h"

#include <cstdlib>
#include <cstring>
#include <limits>

namespace jitquant::kernels {
namespace {

int64_t columnOffset(int64_t column, int64_t depth) {
  return column / kBlockColumns * kBlockColumns * depth + column % kBlockColumns * kDepthStep;
}

// Calls visit(index in the plain column, position along the depth) for every weight.
template <class Visit>
void forEachWeight(const DepthLayout layout, Visit visit) {
  if (layout.taps == 1) {
    for (int64_t channel = 0; channel < layout.channels; ++channel) visit(channel, channel);
    return;
  }
  for (int64_t tap = 0; tap < layout.taps; ++tap) {
    const int64_t start =
        tap / layout.tapsPerSegment * layout.segmentDepth() + tap % layout.tapsPerSegment * layout.channels;
    for (int64_t channel = 0; channel < layout.channels; ++channel) {
      visit(channel * layout.taps + tap, start + channel);
    }
  }
}

}  // namespace

ColumnSummary summarizeColumn(const int8_t* plain, int64_t count, int8_t zeroPoint) {
  constexpr int64_t kPiece = 1 << 16;
  int64_t sum = 0;
  int64_t magnitude = 0;
  for (int64_t start = 0; start < count; start += kPiece) {
    int32_t pieceSum = 0;
    int32_t pieceMagnitude = 0;
    for (int64_t i = start; i < count && i < start + kPiece; ++i) {
      pieceSum += plain[i];
      pieceMagnitude += std::abs(plain[i]);
    }
    sum += pieceSum;
    magnitude += pieceMagnitude;
  }
  // Bounds the products and both zero points' terms together, with padding of up to 3 per weight.
  const int64_t bound = (magnitude + kDepthStep * count * std::abs(zeroPoint)) * 2 * 255;
  if (bound > std::numeric_limits<int32_t>::max()) return {.mayOverflow = true};
  return {.sum = static_cast<int32_t>(sum - count * zeroPoint)};
}

void packColumn(const DepthLayout& layout, const int8_t* plain, int8_t zeroPoint, int64_t column,
                int8_t* line, int8_t* packed) {
  const int64_t depth = layout.depth();
  std::memset(line, zeroPoint, depth);
  forEachWeight(layout, [=](int64_t index, int64_t position) { line[position] = plain[index]; });
  packed += columnOffset(column, depth);
  for (int64_t k = 0; k < depth; k += kDepthStep)
    std::memcpy(packed + k * kBlockColumns, line + k, kDepthStep);
}

void unpackColumn(const DepthLayout& layout, const int8_t* packed, int64_t column, int8_t* line,
                  int8_t* plain) {
  const int64_t depth = layout.depth();
  packed += columnOffset(column, depth);
  for (int64_t k = 0; k < depth; k += kDepthStep)
    std::memcpy(line + k, packed + k * kBlockColumns, kDepthStep);
  forEachWeight(layout, [=](int64_t index, int64_t position) { plain[index] = line[position]; });
}

}  // namespace jitquant::kernels
