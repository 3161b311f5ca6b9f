// Arguments and results that the operators with float inputs and outputs share.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "kernels/float_output.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/tensors.h"

namespace jitquant::ops {

using OptionalTensor = std::optional<at::Tensor>;

// An uninitialized tensor, with the last of `sizes` replaced by `features`.
at::Tensor emptyRows(c10::IntArrayRef sizes, int64_t features);

bool isCpuTensorOf(const at::Tensor& tensor, at::ScalarType dtype);
void checkFeatures(const char* op, const char* name, int64_t features, int64_t expected);

// A float32 tensor as a matrix whose rows are its last dimension. Copied only if its strides demand it.
struct FloatRows {
  FloatRows(const char* op, const char* name, const at::Tensor& source);

  const float* operator[](int64_t row) const { return data + row * stride; }

  at::Tensor tensor;
  const float* data;
  int64_t count, features, stride;
};

// An optional float32 argument with one value per feature.
class FeatureVector {
 public:
  FeatureVector(const char* op, const char* name, const OptionalTensor& source, int64_t features);

  const float* data() const { return tensor_.defined() ? tensor_.const_data_ptr<float>() : nullptr; }

 private:
  at::Tensor tensor_;
};

#define JITQUANT_FLOAT_EPILOGUE_SCHEMA "str activation='none', Tensor? residual=None"

kernels::Activation parseActivation(const char* op, std::string_view name);

// The result of a layer. Kernels add the residual if it matches the output, and `finish` does otherwise.
class LayerOutput {
 public:
  LayerOutput(const char* op, c10::IntArrayRef inputSizes, int64_t features, std::string_view activation,
              const OptionalTensor& residual);

  // The output from a row onwards.
  kernels::FloatOutput from(int64_t row) const;
  at::Tensor finish() const;

 private:
  at::Tensor tensor_, residual_;
  kernels::FloatOutput target_;
};

// Calls body(begin, end) in parallel, for work that takes a few passes over each row.
template <class Body>
void parallelRows(int64_t count, int64_t features, const Body& body) {
  constexpr int64_t kPasses = 4, kRowOverhead = 64;
  parallelRanges(count, kPasses * kElementCost * (features + kRowOverhead), 1,
                 [&](Range rows) { body(rows.begin, rows.end); });
}

// Calls body(Range) on even pieces of `rows` with about `tallest` rows at most, unless that would be too
// few to hide the loading of a layer's weights. Pieces are whole tiles of `tileRows`.
template <class Body>
void forEachRowPiece(Range rows, int64_t tallest, int64_t tileRows, const Body& body) {
  constexpr int64_t kFewestRows = 96;
  const int64_t pieces = kernels::divideUp(rows.size(), std::max(tallest, kFewestRows));
  for (int64_t index = 0; index < pieces; ++index) {
    const Range piece = partOf(rows.size(), tileRows, pieces, index);
    body(Range{rows.begin + piece.begin, rows.begin + piece.end});
  }
}

}  // namespace jitquant::ops
