// The functions that the records of op_table.cpp point to.
#pragma once

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <cmath>

#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"

namespace jitquant::passes::conditions {

inline bool hasNumericPadding(Node* node) {
  return argument(node, "padding")->type()->kind() == c10::TypeKind::ListType;
}
inline bool takesShape(Node* node) { return node->input(1)->type()->kind() == c10::TypeKind::ListType; }
inline bool keepsDtype(Node* node) { return !hasArgument(node, "dtype") || isOmitted(node, "dtype"); }

inline std::optional<Bounds> boundsFromArguments(Node* node) {
  const Bounds bounds{constantNumber(node->input(1)), constantNumber(node->input(2))};
  if (!bounds.min && !node->input(1)->mustBeNone()) return std::nullopt;
  if (!bounds.max && !node->input(2)->mustBeNone()) return std::nullopt;
  if (bounds.min && bounds.max && *bounds.min > *bounds.max) return std::nullopt;
  return bounds;
}

inline bool hasOneTensor(Node* node) { return !isTensor(node->input(1)); }
inline bool hasTwoTensors(Node* node) { return isTensor(node->input(1)) && !constantScalar(node->input(1)); }
inline bool takesCount(Node* node) { return node->inputs().size() > 1 && hasOneTensor(node); }
inline bool takesFactorList(Node* node) { return hasArgument(node, "scale_factors"); }

inline bool takesOnlySize(Node* node) {
  const auto isNone = [&](const char* name) {
    return argument(node, name)->type()->kind() == c10::TypeKind::NoneType;
  };
  return !takesFactorList(node) && isNone("scales_h") && isNone("scales_w");
}

inline bool isPlainElu(Node* node) {
  return numberArgument(node, "scale") == 1.0 && numberArgument(node, "input_scale") == 1.0;
}

template <bool kPlain>
bool addsTensors(Node* node) {
  const auto alpha = numberArgument(node, "alpha");
  return kPlain ? isTensor(node->input(1)) && alpha == 1.0 : hasTwoTensors(node) && alpha;
}

inline std::vector<int64_t> constantInts(const Value* list) {
  const auto constant = torch::jit::toIValue(list);
  return constant && constant->isIntList() ? constant->toIntVector() : std::vector<int64_t>();
}

inline bool hasUnitOutput(Node* node) {
  const std::vector<int64_t> sizes = constantInts(argument(node, "output_size"));
  return !sizes.empty() && std::ranges::count(sizes, 1) == std::ssize(sizes);
}

// Over the last two or three dimensions of a batch of images.
inline bool averagesPixels(Node* node) {
  if (!hasArgument(node, "dim") || !keepsDtype(node)) return false;
  std::vector<int64_t> dims = constantInts(argument(node, "dim"));
  const int64_t rank = std::ssize(dims) + 2;
  for (int64_t& dim : dims) dim += dim < 0 ? rank : 0;
  return rank >= 4 && std::ranges::all_of(dims, [&](int64_t dim) { return dim >= 2 && dim < rank; });
}

inline bool usesStoredStatistics(Node* node) {
  return numberArgument(node, "training") == 0.0 && isTensor(argument(node, "running_mean")) &&
         isTensor(argument(node, "running_var"));
}

inline bool usesOwnStatistics(Node* node) {
  return numberArgument(node, "use_input_stats") == 1.0 && isOmitted(node, "running_mean") &&
         isOmitted(node, "running_var");
}

inline bool joinsWrittenList(Node* node) {
  Node* list = node->input(0)->node();
  return list->kind() == prim::ListConstruct && !list->inputs().empty() && soleUser(list->output()) == node &&
         argument(node, "dim")->type()->kind() == c10::TypeKind::IntType;
}

inline bool isNearest(Node* node) { return textArgument(node, "mode") == "nearest"; }

// The scale factors that an upsampling op is given, if they are constants.
inline std::optional<std::vector<double>> constantFactors(Node* node) {
  std::vector<double> factors;
  for (const char* name : {"scale_factor", "scale_factors", "scales_d", "scales_h", "scales_w"}) {
    if (!hasArgument(node, name) || isOmitted(node, name)) continue;
    Value* given = argument(node, name);
    std::vector<Value*> parts{given};
    if (given->node()->kind() == prim::ListConstruct) parts = given->node()->inputs().vec();
    // F.interpolate repeats a single factor in a loop.
    for (const Use& use : c10::filter(given->uses(), writesTo)) {
      if (use.user->kind() != aten::append) return std::nullopt;
      parts.push_back(use.user->input(1));
    }
    for (const Value* part : parts) {
      const IValue constant = torch::jit::toIValue(part).value_or(IValue());
      if (!constant.isDouble() && !constant.isDoubleList()) return std::nullopt;
      for (const double factor :
           constant.isDouble() ? std::vector{constant.toDouble()} : constant.toDoubleVector())
        factors.push_back(factor);
    }
  }
  return factors;
}

// aten chooses between two kernels of nearest upsampling by the layout. One of them ignores the factor if the
// output is as large as the input or twice so, as it is for a factor just above 1 or 2.
inline bool picksAlikeInAnyLayout(Node* node) {
  const auto factors = constantFactors(node);
  return factors && std::ranges::none_of(*factors, [](double factor) {
           return (factor > 1 && factor < 1.5) || (factor > 2 && factor < 2.5);
         });
}

inline bool isNearestInAnyLayout(Node* node) { return isNearest(node) && picksAlikeInAnyLayout(node); }

// In the mode nearest-exact they may round otherwise where a pixel's centre falls between two, as it never
// does for a whole factor.
inline bool hasWholeFactors(Node* node) {
  const auto factors = constantFactors(node);
  return factors && factors->size() >= (takesFactorList(node) ? 1 : 2) &&
         std::ranges::all_of(*factors, [](double factor) { return factor == std::floor(factor); });
}

enum class PadMode : uint8_t { Constant, Zeros, Border, Circular };

template <PadMode kMode>
bool hasPadMode(Node* node) {
  const auto mode = textArgument(node, "mode");
  const Value* value = argument(node, "value");
  if (kMode == PadMode::Constant) return mode == "constant";
  if (!value->mustBeNone() && constantNumber(value) != 0.0) return false;
  if (kMode == PadMode::Border) return mode == "reflect" || mode == "replicate";
  return mode == (kMode == PadMode::Zeros ? "constant" : "circular");
}

// The greatest magnitude of the other factor.
inline double slopeOfProduct(Node* node, size_t operand) {
  const auto other = paramsOf({node, 1 - operand});
  return other ? other->scale * static_cast<double>(std::max(other->zeroPoint, 255 - other->zeroPoint))
               : INFINITY;
}

// The root mean square of the channels' factors.
inline double slopeOfBatchNorm(Node* node, size_t /*operand*/) {
  const auto weight = tensorArgument(node, "weight"), variance = tensorArgument(node, "running_var");
  const auto eps = numberArgument(node, "eps");
  if (!variance || !eps || (!weight && !isOmitted(node, "weight"))) return INFINITY;
  const at::Tensor squares = variance->add(*eps).reciprocal();
  return std::sqrt((weight ? squares.mul(weight->square()) : squares).mean().item<double>());
}

}  // namespace jitquant::passes::conditions
