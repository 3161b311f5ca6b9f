#pragma once

#include <torch/custom_class.h>

#include <cstring>

#include "kernels/embedding.h"

namespace jitquant::ops {

// An embedding table with 8 or 4 bits per feature. Each row of its uint8 tensor holds a float32 scale
// and offset and then the levels, so that a lookup touches one stretch of memory. Every CPU uses this form.
class PackedEmbedding : public torch::CustomClassHolder {
 public:
  PackedEmbedding(const at::Tensor& table, int64_t features, int64_t bits);

  static c10::intrusive_ptr<PackedEmbedding> quantize(const at::Tensor& weight, int64_t bits);

  const at::Tensor& table() const { return table_; }
  int64_t rows() const { return table_.size(0); }
  int64_t features() const { return features_; }
  int64_t bits() const { return bits_; }

  kernels::EmbeddingRow row(int64_t index) const {
    const uint8_t* start = data_ + index * rowBytes_;
    Header header;
    std::memcpy(&header, start, sizeof header);
    return {start + sizeof header, header.scale, header.offset, features_, static_cast<int>(bits_)};
  }

  void prefetch(int64_t index) const {
    for (int64_t i = 0; i < rowBytes_; i += 64) __builtin_prefetch(data_ + index * rowBytes_ + i);
  }

 private:
  struct Header {
    float scale, offset;
  };

  static int64_t bytesPerRow(int64_t features, int64_t bits);
  static void quantizeRow(const float* values, int64_t features, int64_t bits, uint8_t* target);

  at::Tensor table_;
  const uint8_t* data_;
  int64_t features_, bits_, rowBytes_;
};

#define JITQUANT_PACKED_EMBEDDING "__torch__.torch.classes.jitquant.PackedEmbedding"

// Each fragment whose schemas name the class calls this first.
void registerPackedEmbedding();

}  // namespace jitquant::ops
