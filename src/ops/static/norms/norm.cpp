// Batch, group and instance norm, and the mean over pixels.
#include <torch/library.h>

#include <cmath>
#include <numeric>

#include "ops/runtime/active_isa.h"
#include "ops/runtime/float_rows.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/scratch.h"
#include "ops/static/values/activation.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {
namespace {

using Bound = std::optional<double>;

// An operand of shape [batch, channels, ...], held channels-last.
struct Images : Pixels {
  Images(const char* op, const Operand& x) : Pixels{} {
    checkTensor(op, "x", x.tensor, {at::kByte, at::kFloat});
    TORCH_CHECK_VALUE(x.tensor.dim() >= 2, "jitquant::", op,
                      ": x must have a batch and a channel dimension, but its shape is ", x.tensor.sizes());
    tensor = channelsLast(x.tensor, 1);
    values = x.valuesIn(tensor);
    images = tensor.size(0);
    channels = tensor.size(1);
    pixels = c10::multiply_integers(tensor.sizes().slice(2));
  }

  at::Tensor tensor;
};

// The mean and variance of each channel of each image. The input must not be empty.
class Moments {
 public:
  explicit Moments(const Pixels& x) : means_(x.images * x.channels), variances_(x.images * x.channels) {
    // Pieces stay in cache, and are the same at any thread count.
    const int64_t size = std::clamp<int64_t>((64 << 10) / x.channels, 64, 512);
    const int64_t pieces = kernels::divideUp(x.pixels, size);
    const Scratch<float> storage(x.images * pieces * 3 * x.channels);
    const auto sumsOf = [&](int64_t piece) {
      float* first = storage.data() + piece * 3 * x.channels;
      return kernels::ChannelSums{first, first + x.channels, first + 2 * x.channels};
    };
    const auto pixelsIn = [&](int64_t piece) { return std::min(size, x.pixels - piece % pieces * size); };
    parallelRanges(x.images * pieces, pixelsIn(0) * x.channels * kElementCost, 1, [&](Range range) {
      for (int64_t piece = range.begin; piece < range.end; ++piece) {
        const int64_t pixel = piece / pieces * x.pixels + piece % pieces * size;
        JITQUANT_DISPATCH(activeIsa(), kernels::sumChannels)(x.values.from(pixel * x.channels),
                                                             pixelsIn(piece), x.channels, sumsOf(piece));
      }
    });

    const double share = 1 / static_cast<double>(x.pixels);
    for (int64_t image = 0; image < x.images; ++image) {
      double *sums = means_.data() + image * x.channels, *squares = variances_.data() + image * x.channels;
      std::fill_n(sums, x.channels, 0.0);
      std::fill_n(squares, x.channels, 0.0);
      const float* origin = sumsOf(image * pieces).first;
      for (int64_t piece = image * pieces; piece < (image + 1) * pieces; ++piece) {
        const kernels::ChannelSums own = sumsOf(piece);
        const auto count = static_cast<double>(pixelsIn(piece));
#pragma omp simd
        for (int64_t c = 0; c < x.channels; ++c) {
          const double shift = double{own.first[c]} - origin[c];
          sums[c] += own.sums[c] + count * shift;
          squares[c] += own.squares[c] + shift * (2.0 * own.sums[c] + count * shift);
        }
      }
#pragma omp simd
      for (int64_t c = 0; c < x.channels; ++c) {
        const double mean = sums[c] * share;
        squares[c] = squares[c] * share - mean * mean;
        sums[c] = origin[c] + mean;
      }
    }
  }

  const double* means() const { return means_.data(); }

  // The mean and variance of `count` channels together.
  std::pair<double, double> pooled(int64_t first, int64_t count) const {
    const double mean =
        std::accumulate(means() + first, means() + first + count, 0.0) / static_cast<double>(count);
    double sum = 0;
    for (int64_t i = first; i < first + count; ++i)
      sum += variances_.data()[i] + (means()[i] - mean) * (means()[i] - mean);
    return {mean, std::max(sum / static_cast<double>(count), 0.0)};
  }

 private:
  Scratch<double> means_;
  Scratch<double> variances_;
};

// What follows from the statistics: (x - mean) / deviation * weight + bias, and the epilogue.
class Normalizer {
 public:
  Normalizer(const char* op, const Pixels& x, const OptionalTensor& weight, const OptionalTensor& bias)
      : op_(op),
        x_(x),
        weight_(op, "weight", weight, x.channels),
        bias_(op, "bias", bias, x.channels),
        factors_(x.images * x.channels),
        offsets_(x.images * x.channels) {}

  void set(int64_t image, int64_t channel, float mean, float inverseDeviation) const {
    const float factor = inverseDeviation * (weight_.data() ? weight_.data()[channel] : 1);
    factors_.data()[image * x_.channels + channel] = factor;
    offsets_.data()[image * x_.channels + channel] =
        (bias_.data() ? bias_.data()[channel] : 0) - mean * factor;
  }

  at::Tensor run(at::IntArrayRef sizes, const OutputFormat& format,
                 const OutputActivation& activation) const {
    at::Tensor output = emptyChannelsLast(sizes, 1, format.dtype());
    kernels::Epilogue epilogue = format.epilogue(output);
    activation.addTo(epilogue);
    transformChannels(op_, x_, factors_.data(), offsets_.data(), epilogue);
    return output;
  }

 private:
  const char* op_;
  Pixels x_;
  FeatureVector weight_, bias_;
  Scratch<float> factors_, offsets_;
};

at::Tensor batchNorm(const at::Tensor& x, double xScale, int64_t xZeroPoint, const OptionalTensor& weight,
                     const OptionalTensor& bias, const at::Tensor& runningMean, const at::Tensor& runningVar,
                     double eps, Bound scale, int64_t zeroPoint, Bound min, Bound max,
                     std::string_view activation, double alpha) {
  const char* op = "batch_norm";
  const Images input(op, {op, "x", x, xScale, xZeroPoint});
  const FeatureVector means(op, "running_mean", runningMean, input.channels);
  const FeatureVector variances(op, "running_var", runningVar, input.channels);
  const Normalizer normalizer(op, {input.values, 1, input.images * input.pixels, input.channels}, weight,
                              bias);
  const float *mean = means.data(), *variance = variances.data();
  for (int64_t c = 0; c < input.channels; ++c) {
    normalizer.set(0, c, mean[c], 1 / std::sqrt(variance[c] + static_cast<float>(eps)));
  }
  return normalizer.run(x.sizes(), {op, scale, zeroPoint, min, max}, {op, activation, alpha});
}

at::Tensor groupNorm(const at::Tensor& x, double xScale, int64_t xZeroPoint, std::optional<int64_t> groups,
                     const OptionalTensor& weight, const OptionalTensor& bias, double eps, Bound scale,
                     int64_t zeroPoint, Bound min, Bound max, std::string_view activation, double alpha) {
  const char* op = groups ? "group_norm" : "instance_norm";
  const Images input(op, {op, "x", x, xScale, xZeroPoint});
  TORCH_CHECK_VALUE(!groups || (*groups > 0 && input.channels % *groups == 0), "jitquant::", op,
                    ": num_groups is ", *groups, ", which does not divide the ", input.channels,
                    " channels of x");
  const Normalizer normalizer(op, input, weight, bias);
  if (x.numel() > 0) {
    const Moments moments(input);
    const int64_t width = groups ? input.channels / *groups : 1;
    for (int64_t image = 0; image < input.images; ++image) {
      for (int64_t first = 0; first < input.channels; first += width) {
        const auto [mean, variance] = moments.pooled(image * input.channels + first, width);
        const auto inverseDeviation = static_cast<float>(1 / std::sqrt(variance + eps));
        for (int64_t c = first; c < first + width; ++c)
          normalizer.set(image, c, static_cast<float>(mean), inverseDeviation);
      }
    }
  }
  return normalizer.run(x.sizes(), {op, scale, zeroPoint, min, max}, {op, activation, alpha});
}

at::Tensor instanceNorm(const at::Tensor& x, double xScale, int64_t xZeroPoint, const OptionalTensor& weight,
                        const OptionalTensor& bias, double eps, Bound scale, int64_t zeroPoint, Bound min,
                        Bound max, std::string_view activation, double alpha) {
  return groupNorm(x, xScale, xZeroPoint, std::nullopt, weight, bias, eps, scale, zeroPoint, min, max,
                   activation, alpha);
}

bool areAllPixels(at::IntArrayRef dims, int64_t rank) {
  if (rank < 3 || std::ssize(dims) != rank - 2) return false;
  for (int64_t dim = 2; dim < rank; ++dim) {
    if (std::ranges::count(dims, dim) + std::ranges::count(dims, dim - rank) != 1) return false;
  }
  return true;
}

at::Tensor mean(const at::Tensor& x, double xScale, int64_t xZeroPoint, at::IntArrayRef dims, bool keepDim,
                Bound scale, int64_t zeroPoint, Bound min, Bound max) {
  const char* op = "mean";
  const Operand operand(op, "x", x, xScale, xZeroPoint);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  if (!operand.suitsKernels() || !areAllPixels(dims, x.dim()) || x.numel() == 0) {
    return format.finish(op, operand.real().mean(dims, keepDim));
  }
  const Images input(op, operand);
  at::DimVector sizes{input.images, input.channels};
  if (keepDim) sizes.resize(x.dim(), 1);
  at::Tensor output = emptyActivation(sizes, at::kFloat);
  std::copy_n(Moments(input).means(), output.numel(), output.mutable_data_ptr<float>());
  return format.finish(op, output);
}

}  // namespace

#define JITQUANT_NORM_SCHEMA(arguments)                                                    \
  "(" JITQUANT_OPERAND_SCHEMA("x") ", " arguments ", float eps, " JITQUANT_EPILOGUE_SCHEMA \
                                   ", " JITQUANT_ACTIVATION_SCHEMA ") -> Tensor"

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("batch_norm" JITQUANT_NORM_SCHEMA(
            "Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var"),
        &batchNorm);
  m.def("group_norm" JITQUANT_NORM_SCHEMA("int? num_groups, Tensor? weight, Tensor? bias"), &groupNorm);
  m.def("instance_norm" JITQUANT_NORM_SCHEMA("Tensor? weight, Tensor? bias"), &instanceNorm);
  m.def("mean(" JITQUANT_OPERAND_SCHEMA("x") ", int[] dim, bool keepdim=False, " JITQUANT_EPILOGUE_SCHEMA
                                             ") -> Tensor",
        &mean);
}

}  // namespace jitquant::ops
