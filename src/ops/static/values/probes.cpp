#include "ops/static/values/probes.h"

#include <algorithm>
#include <array>

namespace jitquant::ops {
namespace {

// A box within one sample.
struct ProbedBox {
  ProbedBox(const at::Tensor& x, int64_t sample)
      : start(sample * x.stride(0)), sizes(x.sizes().slice(1)), strides(x.strides().slice(1)) {}

  // Calls visit(offset, offset of a pixel half the box away along its longest side) for evenly spread
  // elements.
  template <class Visit>
  void probe(uint32_t count, Visit visit) const {
    // Steps that are far from every simple fraction.
    constexpr std::array<uint32_t, 4> kSteps{0xdb4f0b91, 0xbbe05633, 0xa0f2ec75, 0x89e18285};
    const auto far = static_cast<size_t>(std::max_element(sizes.begin() + 1, sizes.end()) - sizes.begin());
    for (uint32_t i = 0; i < count; ++i) {
      int64_t offset = start, apart = sizes[far] / 2 * strides[far];
      for (size_t dim = 0; dim < sizes.size(); ++dim) {
        const uint32_t phase = i * kSteps[dim % kSteps.size()];
        const auto place =
            static_cast<int64_t>(static_cast<double>(phase) * 0x1p-32 * static_cast<double>(sizes[dim]));
        offset += place * strides[dim];
        if (dim == far && place >= sizes[dim] / 2) apart = -apart;
      }
      visit(offset, offset + apart);
    }
  }

  int64_t start;
  at::DimVector sizes, strides;  // from the channels on
};

template <class T>
double contrastOf(const T* values, const ProbedBox& box) {
  constexpr uint32_t kProbes = 256;
  double sum = 0;
  box.probe(kProbes,
            [&](int64_t a, int64_t b) { sum += std::abs(static_cast<double>(values[a]) - values[b]); });
  return sum / kProbes;
}

QuietestPart meansOf(const float* values, const ProbedBox& box) {
  constexpr uint32_t kProbes = 24;
  double magnitudes = 0, differences = 0;
  uint32_t counted = 0;
  box.probe(kProbes, [&](int64_t i, int64_t k) {
    const double a = values[i], b = values[k];
    magnitudes += (std::abs(a) + std::abs(b)) / 2;
    differences += std::abs(a - b);
    counted += a != b ? 1 : 0;
  });
  return 2 * counted < kProbes ? QuietestPart() : QuietestPart{magnitudes / counted, differences / counted};
}

}  // namespace

Samples faintSamples(const at::Tensor& x, double faintBelow) {
  if (faintBelow <= 0 || x.dim() < 3 || x.numel() <= x.size(0) * x.size(1)) return {};
  Samples faint;
  for (int64_t i = 0; i < x.size(0); ++i) {
    const ProbedBox box(x, i);
    const double contrast = x.scalar_type() == at::kByte ? contrastOf(x.const_data_ptr<uint8_t>(), box)
                                                         : contrastOf(x.const_data_ptr<float>(), box);
    if (contrast < faintBelow) faint.push_back(i);
  }
  return faint;
}

// A signal is cut into 16 along its length, and an image or a volume into 4 along each of its last two sides.
QuietestPart quietestPart(const at::Tensor& x, int64_t sample) {
  constexpr int64_t kLeastSide = 4;
  const bool isSignal = x.dim() == 3;
  const auto cuts = [&](int64_t dim) {
    return std::clamp<int64_t>(x.size(dim) / kLeastSide, 1, isSignal ? 16 : 4);
  };
  const int64_t rows = isSignal ? 1 : cuts(-2), columns = cuts(-1);
  QuietestPart least;
  if (rows * columns == 1) return least;
  ProbedBox box(x, sample);
  box.sizes.back() /= columns;
  box.sizes[box.sizes.size() - 2] /= rows;
  const int64_t first = box.start;
  for (int64_t part = 0; part < rows * columns; ++part) {
    box.start = first + part / columns * x.size(-2) / rows * x.stride(-2) +
                part % columns * x.size(-1) / columns * x.stride(-1);
    const QuietestPart means = meansOf(x.const_data_ptr<float>(), box);
    least = {std::min(least.magnitude, means.magnitude), std::min(least.contrast, means.contrast)};
  }
  return least;
}

}  // namespace jitquant::ops
