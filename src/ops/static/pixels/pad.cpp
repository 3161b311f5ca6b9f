#include <ATen/ops/pad.h>
#include <torch/library.h>

#include <cstring>

#include "ops/runtime/arguments.h"
#include "ops/runtime/layout.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/spatial.h"

namespace jitquant::ops {
namespace {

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

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("pad(Tensor q, int zero_point, int[] pad, str mode='constant') -> Tensor", &pad);
}

}  // namespace jitquant::ops
