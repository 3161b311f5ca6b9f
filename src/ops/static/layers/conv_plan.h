#pragma once

#include <optional>

#include "ops/static/layers/conv_input.h"
#include "ops/static/layers/layer.h"
#include "ops/weights/packed_conv.h"

namespace jitquant::ops {

// The ordinary conv that a PackedConv holds. If it is transposed and has a stride, an InterleavePlan follows.
//
// What a row of the work is depends on the weight's form: a line of the output if it slides, a tile of 2x2
// pixels in Winograd form, and otherwise a pixel. `band` hides that.
class ConvPlan : public Plan {
 public:
  using Operands = LayerOperands;

  // The weight must outlive the plan. `x` is the input as the caller has it.
  ConvPlan(const PackedConv& weight, const ConvShape& shape, const TensorSpec& x, at::ScalarType dtype);

  // How `run` wants the input. Channels-last uint8 is always taken as it is.
  const TensorSpec& input() const { return input_; }
  // The part that computes some lines of the output, numbered through the whole batch. Winograd form rounds
  // both ends up to a pair of lines, so bands that follow one another never overlap, but one may be empty.
  Part band(Range lines) const;
  [[nodiscard]] bool run(const Operands& operands, void* output, Part part) const;

 private:
  struct Call {
    const kernels::RealValues& x;
    LayerOperands::Scaling scaling;
    Part part;
  };

  // For each form: the work, and how a part of it runs.
  Work plan(const MatrixForm& form, const TensorSpec& x, const ConvShape& shape);
  Work plan(const DepthwiseForm& form, const TensorSpec& x, const ConvShape& shape);
  Work plan(const NarrowGroupForm& form, const TensorSpec& x, const ConvShape& shape);
  Work plan(const SlidingForm& form, const TensorSpec& x, const ConvShape& shape);
  Work plan(const WinogradForm& form, const TensorSpec& x, const ConvShape& shape);
  bool run(const MatrixForm& form, const Call& call) const;
  bool run(const DepthwiseForm& form, const Call& call) const;
  bool run(const NarrowGroupForm& form, const Call& call) const;
  bool run(const SlidingForm& form, const Call& call) const;
  bool run(const WinogradForm& form, const Call& call) const;

  // For the forms whose kernels read windows of a padded input.
  const ConvInput& planWindows(const TensorSpec& x, const ConvShape& shape, int64_t repeats,
                               bool readsPastSegments);
  template <class Kernel>
  bool runWindows(const Call& call, Range columns, int64_t step, bool maySkipPadding,
                  const Kernel& kernel) const;
  int64_t pixels() const { return output_.numel() / channels_; }
  int64_t depthwisePixelCost() const;

  const PackedConv* weight_;
  ConvAxes axes_;
  int64_t channels_;  // of the output
  TensorSpec input_;
  std::optional<ConvInput> windows_;
};

}  // namespace jitquant::ops
