// Operators that give pixels new places: padding, concatenation and bilinear upsampling.
#include <ATen/ops/cat.h>
#include <ATen/ops/pad.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include <cmath>
#include <cstring>

#include "kernels/add.h"
#include "kernels/quantize.h"
#include "kernels/upsample.h"
#include "ops/active_isa.h"
#include "ops/arguments.h"
#include "ops/layout.h"
#include "ops/operand.h"
#include "ops/parallel.h"
#include "ops/scratch.h"
#include "ops/spatial.h"
#include "ops/tensors.h"

namespace jitquant::ops {
namespace {

constexpr int64_t kCopyCost = kElementCost / 4;

struct PaddedAxis {
  static constexpr int64_t kFill = -1;

  int64_t size = 1, before = 0, after = 0;

  int64_t output() const { return before + size + after; }

  // Whether `source` covers this case. torch's own operator computes or refuses the others.
  bool suits(std::string_view mode) const {
    const int64_t least = std::min(before, after), most = std::max(before, after);
    if (size == 0 || least < 0 || most > std::numeric_limits<int32_t>::max()) return false;
    return mode == "constant" || mode == "replicate" ||
           ((mode == "reflect" || mode == "circular") && most < size);
  }

  int64_t source(int64_t position, std::string_view mode) const {
    const int64_t i = position - before;
    if (i >= 0 && i < size) return i;
    if (mode == "constant") return kFill;
    if (mode == "replicate") return i < 0 ? 0 : size - 1;
    if (mode == "reflect") return i < 0 ? -i : 2 * (size - 1) - i;
    return i < 0 ? i + size : i - size;
  }
};

at::Tensor pad(const at::Tensor& q, int64_t zeroPoint, at::IntArrayRef amounts, std::string_view mode) {
  checkTensor("pad", "q", q, {at::kByte});
  const int32_t zero = checkedZeroPoint("pad", "zero_point", zeroPoint);
  const int64_t dims = std::ssize(amounts) / 2;
  bool suits = dims >= 1 && dims <= 3 && amounts.size() % 2 == 0 && q.dim() == dims + 2 && q.numel() > 0;
  PaddedAxis axes[3];
  for (int64_t i = 0; suits && i < dims; ++i) {
    axes[2 - i] = {q.size(-1 - i), amounts[2 * i], amounts[2 * i + 1]};
    suits = axes[2 - i].suits(mode);
  }
  if (!suits)
    return at::pad(q, amounts, mode, mode == "constant" ? std::optional<double>(zero) : std::nullopt);

  const ImageShape shape("pad", "q", q, dims);
  const PaddedAxis depth = axes[0], height = axes[1], width = axes[2];
  const at::Tensor input = channelsLast(q, 1);
  at::Tensor output = emptyChannelsLast(
      shape.with(shape.channels, {depth.output(), height.output(), width.output()}), 1, at::kByte);
  const auto* source = input.const_data_ptr<uint8_t>();
  auto* result = output.mutable_data_ptr<uint8_t>();
  const int64_t pixel = shape.channels, lineBytes = width.output() * pixel;
  parallelRanges(output.numel() / lineBytes, lineBytes * kCopyCost, 1, [&](Range lines) {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t plane = line / height.output();
      const int64_t d = depth.source(plane % depth.output(), mode),
                    h = height.source(line % height.output(), mode);
      uint8_t* target = result + line * lineBytes;
      if (d == PaddedAxis::kFill || h == PaddedAxis::kFill) {
        std::memset(target, zero, lineBytes);
        continue;
      }
      const uint8_t* row =
          source + ((plane / depth.output() * depth.size + d) * height.size + h) * width.size * pixel;
      std::memcpy(target + width.before * pixel, row, width.size * pixel);
      for (int64_t i = 0; i < width.before + width.after; ++i) {
        const int64_t x = i < width.before ? i : i + width.size, w = width.source(x, mode);
        if (w == PaddedAxis::kFill) {
          std::memset(target + x * pixel, zero, pixel);
        } else {
          std::memcpy(target + x * pixel, row + w * pixel, pixel);
        }
      }
    }
  });
  return output;
}

// The sizes of the result, if the kernels can read the parts and they fit together.
std::optional<at::DimVector> joinedSizes(const std::vector<Operand>& parts, int64_t dim) {
  if (parts.empty() || dim < 0 || dim >= parts.front().tensor.dim()) return std::nullopt;
  at::DimVector sizes(parts.front().tensor.sizes());
  int64_t total = 0;
  for (const Operand& part : parts) {
    if (!part.suitsKernels() || part.tensor.dim() != std::ssize(sizes)) return std::nullopt;
    total += sizes[dim] = part.tensor.size(dim);
    if (!part.tensor.sizes().equals(sizes)) return std::nullopt;
  }
  sizes[dim] = total;
  return sizes;
}

void requantize(const kernels::RealValues& input, int64_t count, float scale, int32_t zeroPoint,
                uint8_t* output) {
  if (input.floats) {
    return checkFinite(
        "cat", "a part",
        JITQUANT_DISPATCH(activeIsa(), kernels::quantize)(input.floats, {&scale, &zeroPoint}, output, count));
  }
  const kernels::Epilogue epilogue{
      .bytes = output, .zeroPoint = static_cast<float>(zeroPoint), .low = 0, .high = 255};
  // Beyond this ratio every level but zero saturates.
  const float ratio = std::min(input.scale / scale, 256.F);
  JITQUANT_DISPATCH(activeIsa(), kernels::add)(input.bytes, ratio, input.zeroPoint, epilogue, 0, count);
}

at::Tensor cat(at::TensorList tensors, at::ArrayRef<double> scales, at::IntArrayRef zeroPoints,
               int64_t givenDim, double scale, int64_t zeroPoint) {
  const char* op = "cat";
  TORCH_CHECK_VALUE(scales.size() == tensors.size() && zeroPoints.size() == tensors.size(),
                    "jitquant::cat: scales and zero_points must have one element per tensor");
  const OutputFormat format(op, scale, zeroPoint, std::nullopt, std::nullopt);
  std::vector<Operand> parts;
  parts.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i)
    parts.emplace_back(op, "a part", tensors[i], scales[i], zeroPoints[i]);
  const int64_t dim = givenDim < 0 && !parts.empty() ? givenDim + tensors.front().dim() : givenDim;
  const auto sizes = joinedSizes(parts, dim);
  if (!sizes) {
    std::vector<at::Tensor> reals(parts.size());
    std::ranges::transform(parts, reals.begin(), &Operand::real);
    return format.finish(op, at::cat(reals, givenDim));
  }

  const bool isChannelsLast = std::ranges::any_of(
      tensors, [](const at::Tensor& x) { return x.dim() > 2 && x.stride(1) == 1 && !x.is_contiguous(); });
  const auto stridesFor = [&](at::IntArrayRef own) {
    return isChannelsLast ? channelsLastStrides(own, 1) : at::DimVector(c10::contiguous_strides(own));
  };
  at::Tensor output = emptyStrided(*sizes, stridesFor(*sizes), at::kByte);
  if (output.numel() == 0) return output;
  // Each part is a run of bytes in every row of the output.
  const int64_t rowBytes = output.stride(dim) * output.size(dim), rows = output.numel() / rowBytes;
  auto* target = output.mutable_data_ptr<uint8_t>();
  for (const Operand& part : parts) {
    const int64_t run = part.tensor.numel() / rows;
    if (run == 0) continue;
    const at::Tensor input = laidOutAs(part.tensor, stridesFor(part.tensor.sizes()));
    const kernels::RealValues values = part.valuesIn(input);
    const bool isCopy =
        values.bytes && part.scale == static_cast<float>(scale) && part.zeroPoint == zeroPoint;
    const int64_t step = std::max<int64_t>((16 << 10) / run, 1);
    parallelRanges(rows, run * (isCopy ? kCopyCost : kElementCost), step, [&](Range range) {
      const Scratch<uint8_t> converted(isCopy ? 0 : step * run);
      for (int64_t first = range.begin; first < range.end; first += step) {
        const int64_t count = std::min(step, range.end - first);
        if (!isCopy)
          requantize(values.from(first * run), count * run, static_cast<float>(scale),
                     static_cast<int32_t>(zeroPoint), converted.data());
        const uint8_t* source = isCopy ? values.bytes + first * run : converted.data();
        for (int64_t row = 0; row < count; ++row)
          std::memcpy(target + (first + row) * rowBytes, source + row * run, run);
      }
    });
    target += run;
  }
  return output;
}

// With the rounding of aten, which places pixels in float32.
void listBlends(int64_t input, int64_t output, bool alignCorners, std::optional<double> factor,
                kernels::Blend* blends) {
  const auto ratio = [](int64_t a, int64_t b) {
    return b > 0 ? static_cast<float>(a) / static_cast<float>(b) : 0.F;
  };
  float step = factor ? static_cast<float>(1 / *factor) : ratio(input, output);
  if (alignCorners) step = ratio(input - 1, output - 1);
  if (input == output) step = 1;
  for (int64_t i = 0; i < output; ++i) {
    const auto position = static_cast<float>(i);
    const float place = alignCorners ? step * position : std::max(step * (position + 0.5F) - 0.5F, 0.F);
    const int64_t from = std::min(static_cast<int64_t>(place), input - 1);
    blends[i] = {from, std::min(from + 1, input - 1), std::min(place - static_cast<float>(from), 1.F)};
  }
}

at::Tensor upsampleBilinear(const at::Tensor& q, double xScale, int64_t xZeroPoint,
                            at::OptionalIntArrayRef outputSize, bool alignCorners,
                            std::optional<at::ArrayRef<double>> factors, std::optional<double> scale,
                            int64_t zeroPoint, std::optional<double> min, std::optional<double> max) {
  const char* op = "upsample_bilinear2d";
  checkTensor(op, "q", q, {at::kByte});
  TORCH_CHECK_VALUE(q.dim() == 4 && q.size(2) > 0 && q.size(3) > 0, "jitquant::", op,
                    ": q must be a batch of images that are not empty, but its shape is ", q.sizes());
  TORCH_CHECK_VALUE(outputSize ? !factors && outputSize->size() == 2 : factors && factors->size() == 2,
                    "jitquant::", op, ": give either output_size or scale_factors, with two elements");
  const auto factor = [&](size_t axis) { return factors ? std::optional((*factors)[axis]) : std::nullopt; };
  const auto extent = [&](int axis) {
    const double size = outputSize ? static_cast<double>((*outputSize)[axis])
                                   : static_cast<double>(q.size(2 + axis)) * factor(axis).value_or(0);
    TORCH_CHECK_VALUE(size >= 1 && size < 0x1p31, "jitquant::", op,
                      ": an output size must be at least 1 and fit 32 bits, but it is ", size);
    return static_cast<int64_t>(size);
  };
  const int64_t channels = q.size(1), height = extent(0), width = extent(1);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const at::Tensor input = channelsLast(q, 1);
  at::Tensor output = emptyChannelsLast({q.size(0), channels, height, width}, 1, format.dtype());
  const kernels::Epilogue epilogue = format.epilogue(output);
  const Scratch<kernels::Blend> vertical(height), horizontal(width);
  listBlends(q.size(2), height, alignCorners, factor(0), vertical.data());
  listBlends(q.size(3), width, alignCorners, factor(1), horizontal.data());
  const float inputScale = format.relative(checkedScale(op, "x_scale", xScale));
  const int32_t inputZeroPoint = checkedZeroPoint(op, "x_zero_point", xZeroPoint);
  const auto* images = input.const_data_ptr<uint8_t>();
  const int64_t inputWidth = q.size(3), imageBytes = q.size(2) * inputWidth * channels;
  parallelRanges(q.size(0) * height, 2 * width * channels * kElementCost, 1, [&](Range rows) {
    const Scratch<float> scratch(inputWidth * channels);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      JITQUANT_DISPATCH(activeIsa(), kernels::interpolateRow)
      ({images + row / height * imageBytes, inputWidth, channels, vertical.data()[row % height],
        horizontal.data(), width, inputScale, inputZeroPoint, scratch.data()},
       epilogue, row * width * channels);
    }
  });
  return output;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("pad(Tensor q, int zero_point, int[] pad, str mode='constant') -> Tensor", &pad);
  m.def(
      "cat(Tensor[] tensors, float[] scales, int[] zero_points, int dim, float scale, int zero_point) -> "
      "Tensor",
      &cat);
  m.def(
      "upsample_bilinear2d(Tensor q, float x_scale, int x_zero_point, int[]? output_size, bool "
      "align_corners, "
      "float[]? scale_factors, " JITQUANT_EPILOGUE_SCHEMA ") -> Tensor",
      &upsampleBilinear);
}

}  // namespace jitquant::ops
