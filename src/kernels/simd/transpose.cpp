#include "kernels/transpose.h"

#include "kernels/vec/zip.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

template <class Vector, class T>
JITQUANT_INLINE Vector loadLine(const T* source, int count) {
  if (count * sizeof(T) == sizeof(Vector)) return load<Vector>(source);
  const U8 bytes = loadPartial(reinterpret_cast<const uint8_t*>(source), count * int{sizeof(T)});
  return load<Vector>(&bytes);
}

template <class Vector, class T>
JITQUANT_INLINE void storeLine(T* target, Vector line, int count) {
  if (count * sizeof(T) == sizeof(Vector)) return store(target, line);
  U8 bytes{};
  store(&bytes, line);
  storePartial(reinterpret_cast<uint8_t*>(target), bytes, count * int{sizeof(T)});
}

template <class Vector, class T>
JITQUANT_INLINE void transposeSquare(const T* input, int64_t inputStride, T* output, int64_t outputStride,
                                     int rows, int columns) {
  constexpr int kSide = sizeof(Vector) / sizeof(T);
  Vector lines[kSide];
  JITQUANT_UNROLL for (int r = 0; r < kSide; ++r) {
    lines[r] = r < rows ? loadLine<Vector>(input + r * inputStride, columns) : Vector{};
  }
  zip<1, kSide, __builtin_ctz(kSide)>(lines);
  JITQUANT_UNROLL for (int c = 0; c < kSide; ++c) {
    if (c < columns) storeLine(output + c * outputStride, lines[c], rows);
  }
}

template <class Vector, class T>
void transposeAll(const TransposeArgs args) {
  constexpr int kSide = sizeof(Vector) / sizeof(T);
  constexpr int64_t kBand = 64;  // rows whose cache lines are read again by the next square
  for (int64_t band = 0; band < args.rows; band += kBand) {
    for (int64_t c = 0; c < args.columns; c += kSide) {
      for (int64_t r = band; r < atMost(band + kBand, args.rows); r += kSide) {
        const T* input = static_cast<const T*>(args.input) + r * args.inputStride + c;
        T* output = static_cast<T*>(args.output) + c * args.outputStride + r;
        const int rows = stepCount(args.rows - r, kSide);
        const int columns = stepCount(args.columns - c, kSide);
        if (rows == kSide && columns == kSide) {
          transposeSquare<Vector>(input, args.inputStride, output, args.outputStride, kSide, kSide);
        } else {
          transposeSquare<Vector>(input, args.inputStride, output, args.outputStride, rows, columns);
        }
      }
    }
  }
}

}  // namespace

template <>
void transpose<kIsa>(const TransposeArgs& args) {
  if (args.elementSize == 1) {
    transposeAll<Bytes16, uint8_t>(args);
  } else {
    transposeAll<I32, int32_t>(args);
  }
}

}  // namespace jitquant::kernels
