#include "kernels/relu.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/isa_test.h"

namespace jitquant::kernels {

JITQUANT_ISA_SUITE(Relu);

TEST_P(Relu, RaisesValuesToTheZeroPointAtEveryLength) {
  for (int count = 0; count < 200; ++count) {
    std::vector<uint8_t> input(count), output(count);
    std::iota(input.begin(), input.end(), 100);
    JITQUANT_DISPATCH(isa(), relu)(input.data(), 130, output.data(), count);
    for (int i = 0; i < count; ++i) ASSERT_EQ(output[i], std::max<uint8_t>(input[i], 130));
  }
}

}  // namespace jitquant::kernels
