// The functions that the records of op_table.cpp point to.
#pragma once

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <cmath>

#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"

namespace jitquant::passes::conditions {

inline bool hasNumericPadding(Node* node) {
  return node->input(4)->type()->kind() == c10::TypeKind::ListType;
}
inline bool takesShape(Node* node) { return node->input(1)->type()->kind() == c10::TypeKind::ListType; }
inline bool keepsDtype(Node* node) { return node->inputs().back()->mustBeNone(); }

template <bool kTanh>
bool isGelu(Node* node) {
  return torch::jit::constant_as<std::string>(node->input(1)) == (kTanh ? "tanh" : "none");
}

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
inline bool takesFactorList(Node* node) { return node->inputs().size() == 4; }
inline bool hasConstantAlpha(Node* node) {
  return std::isfinite(constantNumber(node->input(1)).value_or(NAN));
}

inline bool takesOnlySize(Node* node) {
  const auto isNone = [](const Value* factor) { return factor->type()->kind() == c10::TypeKind::NoneType; };
  return std::ranges::all_of(node->inputs().slice(3), isNone);
}

inline bool isPlainElu(Node* node) {
  return hasConstantAlpha(node) && constantNumber(node->input(2)) == 1.0 &&
         constantNumber(node->input(3)) == 1.0;
}

template <bool kPlain>
bool addsTensors(Node* node) {
  const auto alpha = constantNumber(node->input(2));
  return kPlain ? isTensor(node->input(1)) && alpha == 1.0 : hasTwoTensors(node) && alpha;
}

inline std::vector<int64_t> constantInts(const Value* list) {
  const auto constant = torch::jit::toIValue(list);
  return constant && constant->isIntList() ? constant->toIntVector() : std::vector<int64_t>();
}

inline bool hasUnitOutput(Node* node) {
  const std::vector<int64_t> sizes = constantInts(node->input(1));
  return !sizes.empty() && std::ranges::count(sizes, 1) == std::ssize(sizes);
}

// Over the last two or three dimensions of a batch of images.
inline bool averagesPixels(Node* node) {
  if (node->inputs().size() != 4 || !keepsDtype(node)) return false;
  std::vector<int64_t> dims = constantInts(node->input(1));
  const int64_t rank = std::ssize(dims) + 2;
  for (int64_t& dim : dims) dim += dim < 0 ? rank : 0;
  return rank >= 4 && std::ranges::all_of(dims, [&](int64_t dim) { return dim >= 2 && dim < rank; });
}

inline bool usesStoredStatistics(Node* node) {
  return constantNumber(node->namedInput("training")) == 0.0 && isTensor(node->namedInput("running_mean")) &&
         isTensor(node->namedInput("running_var"));
}

inline bool usesOwnStatistics(Node* node) {
  return constantNumber(node->namedInput("use_input_stats")) == 1.0 &&
         node->namedInput("running_mean")->mustBeNone() && node->namedInput("running_var")->mustBeNone();
}

inline bool joinsWrittenList(Node* node) {
  Node* list = node->input(0)->node();
  return list->kind() == prim::ListConstruct && !list->inputs().empty() && soleUser(list->output()) == node &&
         node->input(1)->type()->kind() == c10::TypeKind::IntType;
}

inline bool isNearest(Node* node) {
  return torch::jit::constant_as<std::string>(node->namedInput("mode")) == "nearest";
}

enum class PadMode : uint8_t { Constant, Zeros, Border, Circular };

template <PadMode kMode>
bool hasPadMode(Node* node) {
  const auto mode = torch::jit::constant_as<std::string>(node->namedInput("mode"));
  const Value* value = node->namedInput("value");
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
  const auto weight = constantTensor(node->namedInput("weight")),
             variance = constantTensor(node->namedInput("running_var"));
  const auto eps = constantNumber(node->namedInput("eps"));
  if (!variance || !eps || (!weight && !node->namedInput("weight")->mustBeNone())) return INFINITY;
  const at::Tensor squares = variance->add(*eps).reciprocal();
  return std::sqrt((weight ? squares.mul(weight->square()) : squares).mean().item<double>());
}

}  // namespace jitquant::passes::conditions
