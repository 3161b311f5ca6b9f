#include "kernels/add.h"

#include "kernels/epilogue_tester.h"
#include "kernels/isa_test.h"

namespace jitquant::kernels {

JITQUANT_ISA_SUITE(Add);

TEST_P(Add, CoversEveryLengthAndOutput) {
  std::mt19937 random;
  for (int count = 1; count < 140; ++count) {
    for (const Output output : kAllOutputs) {
      const GuardedBuffer<uint8_t> input(count, random, 0, 255);
      const EpilogueTester epilogue(output, count, random);
      JITQUANT_DISPATCH(isa(), add)(input.data(), 0.9F, 140, epilogue, 1, count);
      ASSERT_TRUE(epilogue.isUntouched(0));
      for (int i = 1; i < count; ++i) {
        ASSERT_TRUE(
            epilogue.holds(i, std::fma(static_cast<float>(input[i] - 140), 0.9F, epilogue.zeroPoint)));
      }
    }
  }
}

}  // namespace jitquant::kernels
