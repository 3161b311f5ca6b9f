#pragma once

#include <gtest/gtest.h>

#include "kernels/amx_emulator.h"
#include "kernels/isa.h"

namespace jitquant::kernels {

// A fixture that runs each test once per instruction set, and skips by name those the CPU lacks.
class IsaTest : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!cpuSupports(isa()) && !emulate(isa())) GTEST_SKIP() << "this CPU has no " << isaName(isa());
  }

  static Isa isa() { return GetParam(); }
};

#define JITQUANT_ISA_SUITE(Suite)                                \
  class Suite : public IsaTest {};                               \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(kAllIsas), \
                           [](const auto& test) { return isaName(test.param); })

}  // namespace jitquant::kernels
