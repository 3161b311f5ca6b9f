#include "ops/static/pixels/pad.h"

#include <ATen/ops/pad.h>
#include <torch/library.h>

#include <cstring>

#include "ops/runtime/spatial.h"

namespace jitquant::ops {

bool PadPlan::Axis::suits(Mode mode) const {
  const int64_t least = std::min(before, after), most = std::max(before, after);
  if (least < 0 || most > std::numeric_limits<int32_t>::max()) return false;
  return mode == Mode::constant || mode == Mode::replicate || most < size;
}

int64_t PadPlan::Axis::source(int64_t position, Mode mode) const {
  const int64_t i = position - before;
  if (i >= 0 && i < size) return i;
  if (mode == Mode::constant) return kFill;
  if (mode == Mode::replicate) return i < 0 ? 0 : size - 1;
  if (mode == Mode::reflect) return i < 0 ? -i : 2 * (size - 1) - i;
  return i < 0 ? i + size : i - size;
}

std::optional<PadPlan> PadPlan::of(at::IntArrayRef sizes, at::IntArrayRef amounts, std::string_view mode) {
  constexpr std::array<std::string_view, 4> kModes = {"constant", "replicate", "reflect", "circular"};
  const auto* name = std::ranges::find(kModes, mode);
  const int64_t dims = std::ssize(amounts) / 2;
  if (name == kModes.end() || dims < 1 || dims > 3 || amounts.size() % 2 != 0 ||
      std::ssize(sizes) != dims + 2 || c10::multiply_integers(sizes) == 0) {
    return std::nullopt;
  }
  const auto known = static_cast<Mode>(name - kModes.begin());
  std::array<Axis, 3> axes;
  for (int64_t i = 0; i < dims; ++i) {
    axes[2 - i] = {sizes[dims + 1 - i], amounts[2 * i], amounts[2 * i + 1]};
    if (!axes[2 - i].suits(known)) return std::nullopt;
  }
  const ImageShape shape("pad", "q", sizes, dims);
  const at::DimVector padded =
      shape.with(shape.channels, {axes[0].output(), axes[1].output(), axes[2].output()});
  return PadPlan(TensorSpec::channelsLast(padded, 1, at::kByte), axes, known);
}

PadPlan::PadPlan(const TensorSpec& output, const std::array<Axis, 3>& axes, Mode mode)
    : Plan(output), axes_(axes), mode_(mode) {
  work_ = Work::ofRows(output_.sizes[0] * axes[0].output() * axes[1].output(),
                       axes[2].output() * output_.sizes[1] * kCopyCost);
}

void PadPlan::run(const Operands& operands, void* output, Part part) const {
  const auto [depth, height, width] = axes_;
  const auto [source, zero] = operands;
  const Mode mode = mode_;
  const int64_t pixel = output_.sizes[1], lineBytes = width.output() * pixel;
  for (int64_t line = part.rows.begin; line < part.rows.end; ++line) {
    const int64_t plane = line / height.output();
    const int64_t d = depth.source(plane % depth.output(), mode),
                  h = height.source(line % height.output(), mode);
    uint8_t* target = static_cast<uint8_t*>(output) + line * lineBytes;
    if (d == Axis::kFill || h == Axis::kFill) {
      std::memset(target, zero, lineBytes);
      continue;
    }
    const uint8_t* row =
        source + ((plane / depth.output() * depth.size + d) * height.size + h) * width.size * pixel;
    std::memcpy(target + width.before * pixel, row, width.size * pixel);
    for (int64_t i = 0; i < width.before + width.after; ++i) {
      const int64_t x = i < width.before ? i : i + width.size, w = width.source(x, mode);
      if (w == Axis::kFill) {
        std::memset(target + x * pixel, zero, pixel);
      } else {
        std::memcpy(target + x * pixel, row + w * pixel, pixel);
      }
    }
  }
}

namespace {

at::Tensor pad(const at::Tensor& q, int64_t zeroPoint, at::IntArrayRef amounts, std::string_view mode) {
  checkTensor("pad", "q", q, {at::kByte, at::kFloat});
  if (q.scalar_type() == at::kFloat) return at::pad(q.detach(), amounts, mode);
  const auto zero = static_cast<uint8_t>(checkedZeroPoint("pad", "zero_point", zeroPoint));
  const std::optional<PadPlan> plan = PadPlan::of(q.sizes(), amounts, mode);
  if (!plan)
    return at::pad(q, amounts, mode, mode == "constant" ? std::optional<double>(zero) : std::nullopt);
  const at::Tensor input = channelsLast(q, 1);
  return execute(*plan, {input.const_data_ptr<uint8_t>(), zero});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("pad(Tensor q, int zero_point, int[] pad, str mode='constant') -> Tensor", &pad);
}

}  // namespace jitquant::ops
