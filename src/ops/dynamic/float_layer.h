// What the linear layers with float results share.
#pragma once

#include <string_view>

#include "kernels/float_output.h"
#include "ops/runtime/float_rows.h"
#include "ops/runtime/plan.h"

namespace jitquant::ops {

#define JITQUANT_FLOAT_EPILOGUE_SCHEMA "str activation='none', Tensor? residual=None"

void checkFeatures(const char* op, const char* name, int64_t features, int64_t expected);
kernels::Activation parseActivation(const char* op, std::string_view name);

// What follows the multiply and the bias.
struct FloatEpilogue {
  kernels::Activation activation = kernels::Activation::none;
  const float* residual = nullptr;  // optional, and laid out like the output
};

// The arguments of JITQUANT_FLOAT_EPILOGUE_SCHEMA. Kernels add the residual if it matches the output, and
// `finish` does otherwise.
class FloatEpilogueArguments {
 public:
  FloatEpilogueArguments(const char* op, const TensorSpec& output, std::string_view activation,
                         const OptionalTensor& residual);

  const FloatEpilogue& epilogue() const { return epilogue_; }
  at::Tensor finish(at::Tensor output) const;

 private:
  FloatEpilogue epilogue_;
  at::Tensor residual_;
};

// A row of the work is a row of the input, and a column is an output feature. Weights must outlive the plan.
class FloatLayerPlan : public Plan {
 protected:
  // `depth` is the cost of one output element.
  FloatLayerPlan(at::IntArrayRef inputSizes, int64_t outFeatures, int64_t depth)
      : Plan(floatRows(inputSizes, outFeatures)) {
    work_ = Work::ofMultiply(rowCount(inputSizes), outFeatures, depth, depth);
  }

  // The output from a row onwards.
  kernels::FloatOutput outputFrom(int64_t row, void* output, const FloatEpilogue& epilogue) const {
    const int64_t features = output_.sizes.back(), start = row * features;
    return {static_cast<float*>(output) + start, features, epilogue.activation,
            epilogue.residual ? epilogue.residual + start : nullptr};
  }
};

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
