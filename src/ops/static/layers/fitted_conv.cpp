#include "ops/static/layers/fitted_conv.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/runtime/scratch.h"
#include "ops/static/elementwise/channels.h"
#include "ops/static/layers/refits.h"
#include "ops/static/values/probes.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {
namespace {

// Behind biases, a quiet sample fills its ranges and only has less contrast. These are the shares of the
// usual contrast below which a sample leaves the calibrated grids, and above which it goes back to them.
constexpr double kFaintShare = 0.2, kRecoveredShare = 0.5;
// A network can amplify errors far more than calibration showed, once a sample passes its range by this
// ratio.
constexpr double kFarRatio = 1.5;

bool isFloat(const at::Tensor& x) { return x.defined() && x.scalar_type() == at::kFloat; }

// A sample that became float only for the sake of a batch mate is given back its bytes.
at::Tensor backOnGrid(const char* op, const char* name, const at::Tensor& x, Grid grid) {
  if (!isFloat(x) || !grid.exists()) return x;
  at::Tensor bytes = quantizeTensor(op, name, x, grid.scale, grid.zeroPoint);
  return samplesOffGrid(x, bytes, grid).empty() ? bytes : x;
}

// Channels-last samples as one batch. It is float32 unless all are uint8.
at::Tensor stacked(const std::vector<at::Tensor>& samples, Grid grid) {
  if (samples.size() == 1) return samples.front();
  at::DimVector sizes(samples.front().sizes());
  sizes.front() = std::ssize(samples);
  const at::ScalarType dtype = std::ranges::any_of(samples, isFloat) ? at::kFloat : at::kByte;
  at::Tensor batch = TensorSpec::channelsLast(sizes, 1, dtype).allocate();
  auto* target = static_cast<char*>(batch.mutable_data_ptr());
  parallelRanges(std::ssize(samples), samples.front().numel() * kElementCost, 1, [&](Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const at::Tensor sample = channelsLast(samples[i].scalar_type() == dtype
                                                 ? samples[i]
                                                 : dequantizeTensor(samples[i], grid.scale, grid.zeroPoint),
                                             1);
      std::memcpy(target + i * sample.nbytes(), sample.const_data_ptr(), sample.nbytes());
    }
  });
  return batch;
}

// A channel with a gain has its true bounds further out than the epilogue's, so reaching these is clipping.
class GainedColumns {
 public:
  GainedColumns(const float* gains, int64_t channels, const OutputFormat& format)
      : length_(channels + kernels::kPanelColumns), memory_(2 * length_) {
    const kernels::Epilogue epilogue = format.epilogue(nullptr);
    const uint8_t plainFirst = epilogue.clipping.watchesLow ? 1 : 0,
                  plainLast = epilogue.clipping.watchesHigh ? 254 : 255;
    const auto gainedFirst =
        static_cast<uint8_t>(epilogue.clipping.low == epilogue.zeroPoint ? 0 : epilogue.low + 1);
    const auto gainedLast =
        static_cast<uint8_t>(epilogue.clipping.high == epilogue.zeroPoint ? 255 : epilogue.high - 1);
    const auto gainedSpan = static_cast<uint8_t>(gainedLast - gainedFirst),
               plainSpan = static_cast<uint8_t>(plainLast - plainFirst);
    uint8_t *const first = firsts(), *const span = spans();
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      first[c] = gains[c] > 1 ? gainedFirst : plainFirst;
      span[c] = gains[c] > 1 ? gainedSpan : plainSpan;
    }
    for (int64_t c = channels; c < length_; ++c) {
      first[c] = first[c - channels];
      span[c] = span[c - channels];
    }
  }

  uint8_t* firsts() const { return memory_.data(); }
  uint8_t* spans() const { return memory_.data() + length_; }

 private:
  int64_t length_;
  Scratch<uint8_t> memory_;
};

}  // namespace

FittedConv::FittedConv(const Arguments& arguments)
    : given_(arguments),
      channels_(arguments.weight.geometry().outChannels()),
      correction_(arguments.op, "correction", arguments.correction, channels_),
      boundGains_(arguments.op, "bound_gains", arguments.boundGains, channels_) {
  TORCH_CHECK_VALUE(!boundGains_.data() || !given_.weight.geometry().transposed(), "jitquant::", given_.op,
                    " takes no bound_gains");
  if (!given_.remainder) return;
  TORCH_CHECK_VALUE(
      given_.remainderScales && !given_.weight.isWinograd() &&
          given_.remainder->sizes().equals(given_.weight.geometry().weightSizes()),
      "jitquant::", given_.op,
      ": a remainder needs remainder_scales, and a weight of its shape that is not in Winograd form");
}

at::Tensor FittedConv::run(const at::Tensor& x, const at::Tensor& residual) const {
  checkTensor(given_.op, "x", x, {at::kByte, at::kFloat});
  TORCH_CHECK_VALUE(isFloat(x) || given_.input.exists(), "jitquant::", given_.op,
                    ": x is uint8, so it needs a scale");
  const ConvGeometry& geometry = given_.weight.geometry();
  const ConvShape shape(geometry, x.sizes());
  if (residual.defined()) {
    const bool suitsEpilogue = geometry.phases() == 1 && residual.sizes().equals(shape.directSizes) &&
                               (isCpuTensorOf(residual, at::kFloat) || isCpuTensorOf(residual, at::kByte));
    if (!suitsEpilogue) return runWithOddResidual(x, residual);
  }
  if (shape.input.channelDim == 1) return runBatch(x, residual);
  return runBatch(x.detach().unsqueeze(0), residual.defined() ? residual.detach().unsqueeze(0) : residual)
      .squeeze(0);
}

at::Tensor FittedConv::runWithOddResidual(const at::Tensor& x, const at::Tensor& residual) const {
  Arguments before = given_;
  before.output = {0, 0};
  before.min = before.max = std::nullopt;
  const at::Tensor sum = FittedConv(before).run(x, {}).add(realResidual(residual));
  at::Tensor result = OutputFormat(given_.op, std::nullopt, 0, given_.min, given_.max).finish(given_.op, sum);
  if (!given_.output.exists()) return result;
  return roundWhereFitting(given_.op, "the result", result.to(at::kFloat), given_.output, given_.quietBelow);
}

at::Tensor FittedConv::runBatch(const at::Tensor& x, const at::Tensor& residual) const {
  const int64_t samples = x.size(0);
  Attempt batch;
  const bool isResidualUsual = !(isFloat(residual) && given_.residual.exists());
  if (x.numel() == 0 || (isResidualUsual && suitsInputGrid(x))) {
    batch = attempt(x, residual);
    if (batch.misfits.empty()) {
      noteSamples(samples);
      return batch.result;
    }
  }

  std::vector<Outcome> outcomes(samples);
  const int64_t cost = x.numel() / samples * channels_ / given_.weight.geometry().groups();
  const auto runSamples = [&](Range range) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const bool hasFailed = std::ranges::binary_search(batch.misfits, i);
      outcomes[i] =
          batch.result.defined() && !hasFailed
              ? Outcome{sampleOf(batch.result, i)}
              : runSample(sampleOf(x, i), residual.defined() ? sampleOf(residual, i) : residual, hasFailed);
    }
  };
  // With few samples to run, each one's own work is shared out instead.
  if (batch.result.defined() || samples < 2 * int64_t{at::get_num_threads()}) {
    runSamples({0, samples});
  } else {
    parallelRanges(samples, cost * kElementCost, 1, runSamples);
  }
  noteSamples(samples);
  for (int64_t i = 0; i < samples; ++i) {
    if (outcomes[i].isRefitted) noteRefit(i);
  }
  return stacked(c10::fmap(outcomes, [](const Outcome& outcome) { return outcome.result; }), given_.output);
}

FittedConv::Outcome FittedConv::runSample(at::Tensor x, at::Tensor residual, bool hasFailed) const {
  x = backOnGrid(given_.op, "x", x, given_.input);
  residual = backOnGrid(given_.op, "residual", residual, given_.residual);
  if (isFloat(x) && given_.input.exists() && !given_.takesFloat && !hasFaintSample(x, kRecoveredShare)) {
    if (at::Tensor bytes = UnusualSample(given_.op, x).onGrid(given_.input); bytes.defined())
      x = std::move(bytes);
  }
  if (!hasFailed && suitsInputGrid(x)) {
    const Attempt alone = attempt(x, residual);
    if (alone.misfits.empty()) return {alone.result};
  }
  return {isFloat(x) ? refit(x, residual) : convolveToFloat({{x, given_.input}}, residual),
          given_.input.exists()};
}

at::Tensor FittedConv::refit(const at::Tensor& x, const at::Tensor& residual) const {
  const UnusualSample sample(given_.op, given_.shift != 0 ? x.detach().add(given_.shift) : x);
  const bool isFar = given_.remainder && sample.magnitude() > kFarRatio * given_.input.magnitude();
  const auto parts = sample.onOwnGrids(isFar);
  if (isFar) return convolveToFloat(parts, residual, 0, productWithRemainder(parts.front()));
  return convolveToFloat(parts, residual, correction_.data() ? correctionShareFor(parts) : 1);
}

// It is packed for each sample, since few samples need it and the layers that have one are small.
at::Tensor FittedConv::productWithRemainder(const Levels& x) const {
  const at::Tensor values = given_.remainder.value_or(at::Tensor()),
                   scales = given_.remainderScales.value_or(at::Tensor());
  const PackedConv remainder({values, scales, scales.new_zeros(scales.sizes(), at::kInt), std::nullopt},
                             given_.weight.geometry());
  return call(remainder, x, {}, {}, /*activates=*/false);
}

// The correction is the weight's error times the usual mean of the input, so a sample needs as much of it as
// it has of that mean. Where the correction also takes back a shift, it goes with that.
double FittedConv::correctionShareFor(c10::ArrayRef<Levels> input) const {
  const FeatureVector usual(given_.op, "usual_means", given_.usualMeans,
                            given_.weight.geometry().inChannels());
  if (given_.shift != 0 || !usual.data()) return 0;
  const std::vector<double> means = channelMeans(input);
  double product = 0, square = 0;
  for (size_t c = 0; c < means.size(); ++c) {
    product += means[c] * usual.data()[c];
    square += static_cast<double>(usual.data()[c]) * usual.data()[c];
  }
  if (square == 0 || given_.usualMagnitude <= 0) return 0;
  // A usual mean near zero is mostly chance, so the share may not run far ahead of the sample's size.
  const double share = std::clamp(product / square, 0., 4 * meanMagnitude(input) / given_.usualMagnitude);
  constexpr double kTolerance = 0.1;  // within which the bias serves as it is
  return std::abs(share - 1) < kTolerance ? 1 : share;
}

bool FittedConv::hasFaintSample(const at::Tensor& x, double share) const {
  return !faintSamples(x, share * given_.usualContrast).empty();
}

// A quiet passage of a signal still carries its message, while a part of an image is often just grey.
bool FittedConv::hasQuietPart(const at::Tensor& x) const {
  const double least = given_.usualMagnitude / (x.dim() == 3 ? 8 : 32);
  for (int64_t i = 0; i < x.size(0) && least > 0; ++i) {
    if (quietestPart(x, i).magnitude < least) return true;
  }
  return false;
}

// Any other float input has left its grid in the op before, and is judged sample by sample.
bool FittedConv::suitsInputGrid(const at::Tensor& x) const {
  if (!isFloat(x)) return true;
  const Grid grid = given_.input;
  return grid.exists() && given_.takesFloat &&
         misfitsOfFloats(given_.op, "x", x, grid, kernels::kQuietInputShare * grid.magnitude()).empty() &&
         !hasFaintSample(x, kFaintShare) && !hasQuietPart(x);
}

FittedConv::Attempt FittedConv::attempt(const at::Tensor& x, const at::Tensor& residual) const {
  const Levels input{x, given_.input};
  if (!given_.output.exists()) return {convolveToFloat({input}, residual), {}};
  ClipWatch watch;
  const OutputFormat format(given_.op, given_.output.scale, given_.output.zeroPoint, given_.min, given_.max);
  std::optional<GainedColumns> columns;
  if (boundGains_.data()) {
    columns.emplace(boundGains_.data(), channels_, format);
    watch.setColumns(columns->firsts(), columns->spans());
  }
  at::Tensor result = call(given_.weight, input, format, residual, /*activates=*/true);
  Samples misfits = misfitsOfResult(result, given_.output, given_.quietBelow, watch);
  return {std::move(result), std::move(misfits)};
}

at::Tensor FittedConv::convolveToFloat(c10::ArrayRef<Levels> inputs, const at::Tensor& residual,
                                       double correctionShare, const at::Tensor& extraSums) const {
  const float* correction = correctionShare == 1 ? nullptr : correction_.data();
  if (inputs.size() == 1 && !correction && !boundGains_.data() && !extraSums.defined())
    return call(given_.weight, inputs.front(), {given_.op, std::nullopt, 0, given_.min, given_.max}, residual,
                /*activates=*/true);

  at::Tensor sums = extraSums;
  for (const Levels& input : inputs) sums = call(given_.weight, input, {}, sums, /*activates=*/false);
  // Each of those has added the bias.
  const FeatureVector bias(given_.op, "bias", given_.weight.columns().bias(), channels_);
  std::vector<float> offsets(channels_);
  for (int64_t c = 0; c < channels_; ++c) {
    if (bias.data()) offsets[c] -= static_cast<float>(inputs.size() - 1) * bias.data()[c];
    if (correction) offsets[c] += static_cast<float>(correctionShare - 1) * correction[c];
  }
  return finishInFloat(sums, offsets, residual);
}

at::Tensor FittedConv::finishInFloat(const at::Tensor& sums, const std::vector<float>& offsets,
                                     const at::Tensor& residual) const {
  const bool clampsAtOnce = !given_.gains && !residual.defined() && !given_.boundGains;
  const OutputFormat format(given_.op, std::nullopt, 0, clampsAtOnce ? given_.min : std::nullopt,
                            clampsAtOnce ? given_.max : std::nullopt);
  const std::vector<float> ones(channels_, 1);
  const at::Tensor input = channelsLast(sums, 1);
  at::Tensor result =
      execute(AffinePlan(TensorSpec::of(input), 1, channels_),
              {realValues(input, 1, 0), ones.data(), offsets.data(), format, given_.activation}, given_.op,
              "the result");
  if (given_.gains) result.mul_(perChannel(*given_.gains));
  if (residual.defined()) result.add_(realResidual(residual));
  if (clampsAtOnce || !(given_.min || given_.max)) return result;
  if (!given_.boundGains) return result.clamp_(given_.min, given_.max);
  const auto bounds = [&](Bound bound) {
    return bound ? OptionalTensor(perChannel(*given_.boundGains).mul(*bound)) : std::nullopt;
  };
  return result.clamp_(bounds(given_.min), bounds(given_.max));
}

at::Tensor FittedConv::call(const PackedConv& weight, const Levels& x, const OutputFormat& format,
                            const at::Tensor& residual, bool activates) const {
  const OptionalTensor addend = residual, none;
  const LayerCall layer(given_.op, x.bytes, x.grid.scaleOrOne(), x.grid.zeroPoint, format, addend,
                        given_.residual.scaleOrOne(), given_.residual.zeroPoint,
                        activates ? given_.activation : OutputActivation(), activates ? given_.gains : none,
                        weight.geometry().directChannels());
  return convolve(layer, weight, x.bytes);
}

at::Tensor FittedConv::realResidual(const at::Tensor& residual) const {
  return Operand(given_.op, "residual", residual, given_.residual.scaleOrOne(), given_.residual.zeroPoint)
      .real();
}

at::Tensor FittedConv::perChannel(const at::Tensor& values) const {
  std::vector<int64_t> sizes(given_.weight.geometry().dims() + 1, 1);
  sizes.front() = channels_;
  return values.detach().reshape(sizes);
}

}  // namespace jitquant::ops
