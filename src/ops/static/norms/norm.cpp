#include "ops/static/norms/norm.h"

#include <cmath>
#include <numeric>

#include "ops/runtime/scratch.h"
#include "ops/static/elementwise/channels.h"
#include "ops/static/values/follower.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {
namespace {

std::pair<float, float> factorAndOffset(const NormParameters& parameters, int64_t channel, float mean,
                                        float inverseDeviation) {
  const float factor = inverseDeviation * (parameters.weight ? parameters.weight[channel] : 1);
  return {factor, (parameters.bias ? parameters.bias[channel] : 0) - mean * factor};
}

// The mean and variance of `count` channels together.
std::pair<double, double> pooledMoments(const double* means, const double* variances, int64_t count) {
  const double mean = std::accumulate(means, means + count, 0.0) / static_cast<double>(count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += variances[i] + (means[i] - mean) * (means[i] - mean);
  return {mean, std::max(sum / static_cast<double>(count), 0.0)};
}

}  // namespace

void RunningFactorsPlan::run(const Operands& operands, void* output, Part part) const {
  float *factors = static_cast<float*>(output), *offsets = factors + output_.sizes[1];
  const auto eps = static_cast<float>(operands.parameters.eps);
  for (int64_t c = part.rows.begin; c < part.rows.end; ++c) {
    std::tie(factors[c], offsets[c]) = factorAndOffset(operands.parameters, c, operands.means[c],
                                                       1 / std::sqrt(operands.variances[c] + eps));
  }
}

void GroupFactorsPlan::run(const Operands& operands, void* output, Part part) const {
  const int64_t channels = pieces_.channels;
  const Scratch<double> moments(2 * channels);
  double *means = moments.data(), *variances = means + channels;
  for (int64_t image = part.rows.begin; image < part.rows.end; ++image) {
    float *factors = static_cast<float*>(output) + image * channels,
          *offsets = factors + pieces_.images * channels;
    pieces_.findMoments(operands.sums, image, means, variances);
    for (int64_t first = 0; first < channels; first += groupChannels_) {
      const auto [mean, variance] = pooledMoments(means + first, variances + first, groupChannels_);
      const auto inverseDeviation = static_cast<float>(1 / std::sqrt(variance + operands.parameters.eps));
      for (int64_t c = first; c < first + groupChannels_; ++c) {
        std::tie(factors[c], offsets[c]) =
            factorAndOffset(operands.parameters, c, static_cast<float>(mean), inverseDeviation);
      }
    }
  }
}

namespace {

// Channels-last.
at::Tensor checkedImages(const char* op, const at::Tensor& x) {
  checkTensor(op, "x", x, {at::kByte, at::kFloat});
  TORCH_CHECK_VALUE(x.dim() >= 2, "jitquant::", op,
                    ": x must have a batch and a channel dimension, but its shape is ", x.sizes());
  return channelsLast(x, 1);
}

at::Tensor batchNorm(const at::Tensor& x, double xScale, int64_t xZeroPoint, const OptionalTensor& weight,
                     const OptionalTensor& bias, const at::Tensor& runningMean, const at::Tensor& runningVar,
                     double eps, Bound scale, int64_t zeroPoint, Bound min, Bound max,
                     std::string_view activation, double alpha) {
  const char* op = "batch_norm";
  const Operand operand(op, "x", x, xScale, xZeroPoint);
  const at::Tensor input = checkedImages(op, x);
  const int64_t channels = x.size(1);
  const FeatureVector means(op, "running_mean", runningMean, channels),
      variances(op, "running_var", runningVar, channels);
  const FeatureVector weights(op, "weight", weight, channels), biases(op, "bias", bias, channels);
  const OutputActivation function(op, activation, alpha);
  const OutputFormat format(op, scale, zeroPoint, min, max);

  const Scratch<float> factors(2 * channels);
  runInParallel(RunningFactorsPlan(channels),
                {means.data(), variances.data(), {weights.data(), biases.data(), eps}}, factors.data());
  return execute(AffinePlan(TensorSpec::channelsLast(x.sizes(), 1, format.dtype()), 1, channels),
                 {operand.valuesIn(input), factors.data(), factors.data() + channels, format, function}, op,
                 "the result");
}

at::Tensor groupNorm(const at::Tensor& x, double xScale, int64_t xZeroPoint, std::optional<int64_t> groups,
                     const OptionalTensor& weight, const OptionalTensor& bias, double eps, Bound scale,
                     int64_t zeroPoint, Bound min, Bound max, std::string_view activation, double alpha) {
  const char* op = groups ? "group_norm" : "instance_norm";
  const Operand operand(op, "x", x, xScale, xZeroPoint);
  const at::Tensor input = checkedImages(op, x);
  const int64_t images = x.size(0), channels = x.size(1);
  TORCH_CHECK_VALUE(!groups || (*groups > 0 && channels % *groups == 0), "jitquant::", op, ": num_groups is ",
                    *groups, ", which does not divide the ", channels, " channels of x");
  const FeatureVector weights(op, "weight", weight, channels), biases(op, "bias", bias, channels);
  const OutputActivation function(op, activation, alpha);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const AffinePlan scaling(TensorSpec::channelsLast(x.sizes(), 1, format.dtype()), images, channels);
  if (x.numel() == 0) return scaling.output().allocate();

  const PixelPieces pieces(x.sizes());
  const ChannelSumsPlan summing(pieces);
  const Scratch<float> sums(summing.output().numel()), factors(2 * images * channels);
  runInParallel(summing, operand.valuesIn(input), sums.data());
  runInParallel(GroupFactorsPlan(pieces, groups ? channels / *groups : 1),
                {sums.data(), {weights.data(), biases.data(), eps}}, factors.data());
  return execute(
      scaling,
      {operand.valuesIn(input), factors.data(), factors.data() + images * channels, format, function}, op,
      "the result");
}

at::Tensor instanceNorm(const at::Tensor& x, double xScale, int64_t xZeroPoint, const OptionalTensor& weight,
                        const OptionalTensor& bias, double eps, Bound scale, int64_t zeroPoint, Bound min,
                        Bound max, std::string_view activation, double alpha) {
  return groupNorm(x, xScale, xZeroPoint, std::nullopt, weight, bias, eps, scale, zeroPoint, min, max,
                   activation, alpha);
}

}  // namespace

#define JITQUANT_NORM_SCHEMA(arguments)                                                    \
  "(" JITQUANT_OPERAND_SCHEMA("x") ", " arguments ", float eps, " JITQUANT_EPILOGUE_SCHEMA \
                                   ", " JITQUANT_ACTIVATION_SCHEMA ") -> Tensor"

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  defineFollower(m,
                 "batch_norm" JITQUANT_NORM_SCHEMA(
                     "Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var"),
                 &batchNorm);
  defineFollower(m, "group_norm" JITQUANT_NORM_SCHEMA("int? num_groups, Tensor? weight, Tensor? bias"),
                 &groupNorm);
  defineFollower(m, "instance_norm" JITQUANT_NORM_SCHEMA("Tensor? weight, Tensor? bias"), &instanceNorm);
}

}  // namespace jitquant::ops
