// Compares plans with the registered operators.
#pragma once

#include <ATen/Functions.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <gtest/gtest.h>

#include "ops/runtime/plan.h"
#include "ops/static/values/operand.h"
#include "ops/static/values/output_format.h"
#include "ops/weights/packed_linear.h"

namespace jitquant::ops {

class PlanTest : public testing::Test {
 protected:
  void SetUp() override { at::manual_seed(0); }
};

// torch.ops.jitquant.NAME, whose first result is a tensor.
inline at::Tensor callOperator(const std::string& name, torch::jit::Stack arguments,
                               const std::unordered_map<std::string, c10::IValue>& keywords = {}) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(("jitquant::" + name).c_str(), "");
  op.schema().checkAndNormalizeInputs(arguments, keywords);
  op.callBoxed(arguments);
  return arguments.front().toTensor();
}

inline std::vector<int64_t> ints(std::initializer_list<int64_t> values) { return values; }

inline at::Tensor randomBytes(at::IntArrayRef sizes) { return at::randint(256, sizes, at::kByte); }
inline at::Tensor randomImages(at::IntArrayRef sizes) { return channelsLast(randomBytes(sizes), 1); }

// Scaled so that results of inputs with a scale near 0.02 are near 1.
inline PlainWeight randomWeight(at::IntArrayRef sizes, int64_t outputs, int64_t zeroPoint = 0) {
  const at::Tensor values = at::randint(-128, 128, sizes, at::kChar);
  const double scale = 0.01 / std::sqrt(static_cast<double>(values.numel() / outputs));
  return {values, at::full({1}, scale), at::full({1}, zeroPoint, at::kLong), at::randn({outputs})};
}

inline c10::intrusive_ptr<PackedLinear> randomLinear(int64_t outputs, int64_t inputs) {
  return c10::make_intrusive<PackedLinear>(randomWeight({outputs, inputs}, outputs));
}

// Full of noise, so that whatever a plan leaves out or reads too early shows.
inline at::Tensor callersBuffer(const TensorSpec& spec) {
  return at::empty_strided(spec.sizes, spec.strides, spec.dtype).random_(256);
}

template <class P>
void runPart(const P& plan, const typename P::Operands& operands, const at::Tensor& output, Part part) {
  if constexpr (PlanReturning<P, bool>) {
    EXPECT_TRUE(plan.run(operands, output.mutable_data_ptr(), part));
  } else {
    plan.run(operands, output.mutable_data_ptr(), part);
  }
}

// In more parts than an operator would make, and from the last to the first.
template <class P>
at::Tensor runByParts(const P& plan, const typename P::Operands& operands) {
  const at::Tensor output = callersBuffer(plan.output());
  const Split split = plan.work().split(6);
  EXPECT_GT(split.size(), 1);
  for (int64_t i = split.size() - 1; i >= 0; --i) runPart(plan, operands, output, split[i]);
  return output;
}

inline testing::AssertionResult isSame(const at::Tensor& actual, const at::Tensor& expected) {
  if (actual.sizes() != expected.sizes() || actual.strides() != expected.strides() ||
      actual.dtype() != expected.dtype()) {
    return testing::AssertionFailure()
           << actual.toString() << " " << c10::str(actual.sizes(), actual.strides()) << " is not "
           << expected.toString() << " " << c10::str(expected.sizes(), expected.strides());
  }
  if (expected.min().equal(expected.max())) return testing::AssertionFailure() << "the result is constant";
  if (actual.equal(expected)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << actual.ne(expected).sum().item<int64_t>() << " elements differ";
}

}  // namespace jitquant::ops
