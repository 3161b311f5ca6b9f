#include <gtest/gtest.h>

#include <cstdlib>

#include "kernels/isa.h"

namespace jitquant::kernels {

// The other tests skip a set that the CPU seems to lack, so they would pass if detection failed.
TEST(Selection, PicksTheSetOfTheEmulatedCpu) {
  const char* expected = std::getenv("JITQUANT_EXPECTED_ISA");
  ASSERT_NE(expected, nullptr) << "run this through ctest, which sets JITQUANT_EXPECTED_ISA";
  EXPECT_STREQ(isaName(fastestIsa()), expected);
}

}  // namespace jitquant::kernels
