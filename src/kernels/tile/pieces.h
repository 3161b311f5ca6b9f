// The tile for weights whose sums could pass 32 bits. It takes pieces of the depth that fit, and adds them
// up in 64 bits. Such layers are rare, so it is small and not fast.
#pragma once

#include "kernels/tile/row_block.h"

namespace jitquant::kernels::JITQUANT_SET::tile {

struct Pieces {
  static constexpr const char* kName = "pieces";
  static constexpr int kRows = 1, kVectors = 1;

  static bool suits(const PackedWeights& weights) { return weights.mayOverflow; }
  static constexpr int tallest(int /*vectors*/) { return kRows; }

  // The exact sums of one row and one vector of columns, with both zero points taken off.
  static F32 sum(const RowBlock& block, int row, const PackedMatrix& matrix, int64_t column) {
    constexpr int64_t kPiece = 8192;
    const int32_t zeroPoint = block.zeroPoints ? block.zeroPoints[row] : block.zeroPoint;
    const I32 weightZeroPoints = matrix.zeroPoints ? load<I32>(matrix.zeroPoints + column) : I32{};
    const int8_t* weights = columnWeights(matrix, column);
    int64_t totals[kLanes] = {};
    for (int64_t s = 0; s < block.segments; ++s) {
      for (int64_t start = 0; start < block.segmentDepth; start += kPiece) {
        const uint8_t* piece = block.starts[row] + block.segmentOffsets[s] + start;
        const int count = stepCount(block.segmentDepth - start, kPiece);
        I32 products{}, weightSums{}, rowSum{};
        for (int k = 0; k < count; k += kDepthStep, weights += kBlockColumns * kDepthStep) {
          products = dot4(products, broadcastQuad(piece + k), load<I32>(weights));
          weightSums = dot4(weightSums, splat(kOnes), load<I32>(weights));
          rowSum = dot4(rowSum, broadcastQuad(piece + k), splat(kOnes));
        }
        const I32 sums = products - weightSums * zeroPoint - weightZeroPoints * (rowSum - count * zeroPoint);
        for (int lane = 0; lane < kLanes; ++lane) totals[lane] += sums[lane];
      }
    }
    F32 result{};
    for (int lane = 0; lane < kLanes; ++lane) result[lane] = static_cast<float>(totals[lane]);
    return result;
  }
};

}  // namespace jitquant::kernels::JITQUANT_SET::tile
