#include "kernels/transpose.h"

#include "kernels/guarded_buffer.h"
#include "kernels/isa_test.h"

namespace jitquant::kernels {
namespace {

template <class T>
void testEveryShape(Isa isa) {
  std::mt19937 random;
  for (const int64_t rows : {1, 2, 3, 4, 7, 8, 15, 16, 17, 33, 70}) {
    for (int64_t columns = 1; columns <= 34; ++columns) {
      const int64_t stride = columns + rows % 2;
      const GuardedBuffer<T> input((rows - 1) * stride + columns, random, 0, 255), output(rows * columns);
      JITQUANT_DISPATCH(isa,
                        transpose)({input.data(), output.data(), sizeof(T), rows, columns, stride, rows});
      for (int64_t i = 0; i < rows * columns; ++i) ASSERT_EQ(output[i], input[i % rows * stride + i / rows]);
    }
  }
}

}  // namespace

JITQUANT_ISA_SUITE(Transpose);

TEST_P(Transpose, MovesBytes) { testEveryShape<uint8_t>(isa()); }
TEST_P(Transpose, MovesFloats) { testEveryShape<float>(isa()); }

}  // namespace jitquant::kernels
