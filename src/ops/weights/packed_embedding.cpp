#include "ops/weights/packed_embedding.h"

#include <torch/library.h>

#include <algorithm>
#include <cmath>

#include "ops/runtime/arguments.h"
#include "ops/runtime/float_rows.h"
#include "ops/runtime/parallel.h"
#include "ops/weights/packed_state.h"

namespace jitquant::ops {

int64_t PackedEmbedding::bytesPerRow(int64_t features, int64_t bits) {
  TORCH_CHECK_VALUE(bits == 8 || bits == 4, "jitquant::embedding_prepack: bits is ", bits,
                    ", but must be 8 or 4");
  TORCH_CHECK_VALUE(features >= 0 && features <= INT32_MAX, "jitquant: an embedding cannot have ", features,
                    " features");
  return static_cast<int64_t>(sizeof(Header)) + kernels::divideUp(features * bits, 8);
}

PackedEmbedding::PackedEmbedding(const at::Tensor& table, int64_t features, int64_t bits)
    : features_(features), bits_(bits), rowBytes_(bytesPerRow(features, bits)) {
  checkTensor("load", "an embedding table", table, {at::kByte});
  TORCH_CHECK_VALUE(table.dim() == 2 && table.size(1) == rowBytes_,
                    "jitquant: a saved embedding table has shape ", table.sizes(), ", but its rows need ",
                    rowBytes_, " bytes. The file is damaged.");
  table_ = table.contiguous();
  data_ = table_.const_data_ptr<uint8_t>();
}

void PackedEmbedding::quantizeRow(const float* values, int64_t features, int64_t bits, uint8_t* target) {
  Header header{NAN, NAN};
  if (features > 0 && std::all_of(values, values + features, [](float x) { return std::isfinite(x); })) {
    const auto [low, high] = std::ranges::minmax(c10::ArrayRef(values, features));
    const double step = (double{high} - low) / ((1 << bits) - 1), inverse = step > 0 ? 1 / step : 0;
    header = {static_cast<float>(step), low};
    uint8_t* levels = target + sizeof header;
    const int64_t bytes = kernels::divideUp(features * bits, 8);
    for (int64_t i = 0; i < features; ++i) {
      const int64_t level = std::lrint((double{values[i]} - low) * inverse);
      levels[i < bytes ? i : i - bytes] |= i < bytes ? level : level << 4;
    }
  }
  std::memcpy(target, &header, sizeof header);
}

c10::intrusive_ptr<PackedEmbedding> PackedEmbedding::quantize(const at::Tensor& weight, int64_t bits) {
  TORCH_CHECK_VALUE(weight.dim() == 2,
                    "jitquant::embedding_prepack: weight must have shape [rows, features], but has ",
                    weight.sizes());
  const FloatRows source("embedding_prepack", "weight", weight);
  const int64_t rowBytes = bytesPerRow(source.features, bits);
  const at::Tensor table = emptyWeight({source.count, rowBytes}, at::kByte).zero_();
  uint8_t* target = table.mutable_data_ptr<uint8_t>();
  forEachPart(rowWork(source.count, source.features), [&](Part part) {
    for (int64_t r = part.rows.begin; r < part.rows.end; ++r)
      quantizeRow(source[r], source.features, bits, target + r * rowBytes);
  });
  return c10::make_intrusive<PackedEmbedding>(table, source.features, bits);
}

void registerPackedEmbedding() {
  static const auto registration =
      torch::class_<PackedEmbedding>("jitquant", "PackedEmbedding")
          .def_pickle(
              [](const c10::intrusive_ptr<PackedEmbedding>& self) {
                return PackedState{kFormatVersion, {self->features(), self->bits()}, {self->table()}};
              },
              [](const PackedState& state) {
                checkSavedState(state);
                const auto& [version, integers, tensors] = state;
                TORCH_CHECK(integers.size() == 2 && tensors.size() == 1,
                            "jitquant: a saved embedding is damaged");
                return c10::make_intrusive<PackedEmbedding>(tensors[0], integers[0], integers[1]);
              });
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedEmbedding();
  m.def("embedding_prepack(Tensor weight, int bits=8) -> " JITQUANT_PACKED_EMBEDDING,
        PackedEmbedding::quantize);
}

}  // namespace jitquant::ops
