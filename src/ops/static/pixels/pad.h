#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "ops/runtime/plan.h"

namespace jitquant::ops {

// Pads the pixels of a batch of channels-last bytes. A row of the work is a line of the output.
class PadPlan : public Plan {
 public:
  struct Operands {
    const uint8_t* q;
    uint8_t zeroPoint;
  };

  // From the arguments of at::pad, if a plan covers them. That operator computes or refuses the others.
  static std::optional<PadPlan> of(at::IntArrayRef sizes, at::IntArrayRef amounts, std::string_view mode);

  void run(const Operands& operands, void* output, Part part) const;

 private:
  enum class Mode : uint8_t { constant, replicate, reflect, circular };

  struct Axis {
    static constexpr int64_t kFill = -1;

    int64_t output() const { return before + size + after; }
    bool suits(Mode mode) const;
    // The position in the input that an output position copies, or kFill.
    int64_t source(int64_t position, Mode mode) const;

    int64_t size = 1, before = 0, after = 0;
  };

  PadPlan(const TensorSpec& output, const std::array<Axis, 3>& axes, Mode mode);

  std::array<Axis, 3> axes_;
  Mode mode_;
};

}  // namespace jitquant::ops
