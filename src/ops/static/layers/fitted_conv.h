// A convolution whose scales are only a first guess. docs/operators.md says what it computes.
#pragma once

#include "ops/static/layers/convolve.h"
#include "ops/static/values/own_levels.h"

namespace jitquant::ops {

class FittedConv {
 public:
  // The operator's arguments, less the two tensors of each call.
  struct Arguments {
    const char* op;
    const PackedConv& weight;
    Grid input, output, residual;
    Bound min, max;
    OutputActivation activation;
    const OptionalTensor& gains;
    bool takesFloat;
    double quietBelow;
    double shift;
    const OptionalTensor& correction;
    const OptionalTensor& usualMeans;
    double usualMagnitude, usualContrast;
    const OptionalTensor& boundGains;
    const OptionalTensor &remainder, &remainderScales;
  };

  explicit FittedConv(const Arguments& arguments);

  // `residual` may be undefined.
  at::Tensor run(const at::Tensor& x, const at::Tensor& residual) const;

 private:
  struct Attempt {
    at::Tensor result;
    Samples misfits;
  };
  struct Outcome {
    at::Tensor result;
    bool isRefitted = false;
  };

  at::Tensor runBatch(const at::Tensor& x, const at::Tensor& residual) const;
  at::Tensor runWithOddResidual(const at::Tensor& x, const at::Tensor& residual) const;
  Outcome runSample(at::Tensor x, at::Tensor residual, bool hasFailed) const;
  at::Tensor refit(const at::Tensor& x, const at::Tensor& residual) const;
  double correctionShareFor(c10::ArrayRef<Levels> input) const;
  bool hasFaintSample(const at::Tensor& x, double share) const;
  bool hasQuietPart(const at::Tensor& x) const;
  bool suitsInputGrid(const at::Tensor& x) const;
  // With the calibrated scales.
  Attempt attempt(const at::Tensor& x, const at::Tensor& residual) const;
  // To float32, from the sum of some inputs, and with so much of the correction. `extraSums` are added before
  // the activation.
  at::Tensor convolveToFloat(c10::ArrayRef<Levels> inputs, const at::Tensor& residual,
                             double correctionShare = 1, const at::Tensor& extraSums = {}) const;
  at::Tensor productWithRemainder(const Levels& x) const;
  at::Tensor finishInFloat(const at::Tensor& sums, const std::vector<float>& offsets,
                           const at::Tensor& residual) const;
  at::Tensor call(const PackedConv& weight, const Levels& x, const OutputFormat& format,
                  const at::Tensor& residual, bool activates) const;
  at::Tensor realResidual(const at::Tensor& residual) const;
  at::Tensor perChannel(const at::Tensor& values) const;

  Arguments given_;
  int64_t channels_;
  FeatureVector correction_, boundGains_;
};

}  // namespace jitquant::ops
