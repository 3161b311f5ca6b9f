#include "passes/padding/token_ops.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

using MaybeShape = std::optional<TokenShape>;
using Sizes = std::vector<std::optional<Size>>;

std::optional<size_t> wrappedDim(std::optional<int64_t> dim, int64_t rank) {
  if (!dim || *dim < -rank || *dim >= rank) return std::nullopt;
  return *dim < 0 ? *dim + rank : *dim;
}

class ShapeRules {
 public:
  ShapeRules(Node* node, TokenShape shape, Premises& premises)
      : node_(node), shape_(std::move(shape)), premises_(premises) {}

  MaybeShape apply() {
    const Symbol op = node_->kind();
    if (isConversion(node_) || isWholeSlice(node_)) return shape_;
    if (op == aten::linear) return ofLinear();
    if (op == aten::layer_norm || op == aten::rms_norm)
      return listLength(argument(node_, "normalized_shape")) == 1 && shape_.back().isFixed() ? shape_
                                                                                             : MaybeShape();
    if (op == aten::mean) return ofMean();
    if (findRecord(node_) == nullptr) return std::nullopt;
    if (op == aten::transpose) return swapped(dim("dim0"), dim("dim1"));
    if (op == aten::mT) return swapped(wrappedDim(-2, std::ssize(shape_)), shape_.size() - 1);
    if (op == aten::permute) return ofPermute();
    if (op == aten::reshape || op == aten::view) return ofReshape();
    if (op == aten::flatten) return ofFlatten();
    if (op == aten::unsqueeze) return ofUnsqueeze();
    const auto along = hasArgument(node_, "dim") ? dim("dim") : std::nullopt;
    return along && shape_[*along].isFixed() ? alongFeatures(*along) : std::nullopt;
  }

 private:
  std::optional<size_t> dim(const char* name) { return dimArgument(node_, name, shape_, premises_); }
  std::optional<int64_t> number(const char* name) { return premises_.fixedValueOf(argument(node_, name)); }

  // A list of ints, element by element.
  std::optional<Sizes> sizesIn(Value* list) {
    if (!listLength(list)) return std::nullopt;
    if (const auto constant = torch::jit::toIValue(list))
      return c10::fmap(constant->toIntVector(), [](int64_t size) { return std::optional(Size{size}); });
    return c10::fmap(list->node()->inputs(), [&](Value* size) { return premises_.valueOf(size); });
  }

  MaybeShape with(size_t along, int64_t size) {
    shape_[along] = {size};
    return shape_;
  }

  MaybeShape without(size_t along) {
    shape_.erase(shape_.begin() + along);
    return shape_;
  }

  // Replaces the dimensions from `first` to `last`.
  MaybeShape regrouped(size_t first, size_t last, Sizes sizes) {
    std::ranges::replace(sizes, std::optional(Size{-1}), std::optional<Size>());
    sizes.insert(sizes.begin(), shape_.begin(), shape_.begin() + first);
    sizes.insert(sizes.end(), shape_.begin() + last + 1, shape_.end());
    return reshapedShape(shape_, sizes, premises_.tokensFirst());
  }

  MaybeShape swapped(std::optional<size_t> a, std::optional<size_t> b) {
    if (!a || !b) return std::nullopt;
    std::swap(shape_[*a], shape_[*b]);
    return shape_;
  }

  MaybeShape ofLinear() {
    const auto weight = tensorArgument(node_, "weight"), bias = tensorArgument(node_, "bias");
    const bool isPlain = weight && weight->dim() == 2 && (bias ? bias->dim() == 1 : isOmitted(node_, "bias"));
    return isPlain && shape_.back().isFixed() ? with(shape_.size() - 1, weight->size(0)) : std::nullopt;
  }

  MaybeShape ofMean() {
    const bool isOfRow = hasArgument(node_, "keepdim") && number("keepdim") == 1 &&
                         sizesIn(argument(node_, "dim")) == Sizes{Size{-1}};
    return isOfRow && shape_.back().isFixed() ? with(shape_.size() - 1, 1) : std::nullopt;
  }

  MaybeShape ofPermute() {
    TokenShape result;
    for (const auto& source : sizesIn(argument(node_, "dims")).value_or(Sizes())) {
      const auto along =
          source && source->isFixed() ? wrappedDim(source->factor, std::ssize(shape_)) : std::nullopt;
      if (along) result.push_back(shape_[*along]);
    }
    return std::ranges::is_permutation(result, shape_) ? result : MaybeShape();
  }

  MaybeShape ofReshape() {
    Value* list = node_->input(1);
    auto sizes = sizesIn(list);
    if (!sizes) return std::nullopt;
    // A model may read the numbers of samples and tokens from any tensor, such as its input.
    for (size_t i = 0; i < std::min(sizes->size(), shape_.size()) && !shape_[i].isFixed(); ++i) {
      if (!(*sizes)[i] && premises_.assume(list->node()->input(i), shape_[i])) (*sizes)[i] = shape_[i];
    }
    MaybeShape result = regrouped(0, shape_.size() - 1, *sizes);
    // One that is still unknown may be -1 in some calls, and so cannot be converted.
    for (size_t i = 0; result && i < sizes->size(); ++i) {
      if (!(*sizes)[i] && !(*result)[i].isFixed()) return std::nullopt;
    }
    return result;
  }

  MaybeShape ofFlatten() {
    const auto first = hasArgument(node_, "start_dim") ? dim("start_dim") : std::nullopt;
    const auto last = first ? dim("end_dim") : std::nullopt;
    return first && last && *first <= *last ? regrouped(*first, *last, {std::nullopt}) : std::nullopt;
  }

  MaybeShape ofUnsqueeze() {
    const auto along = wrappedDim(number("dim"), std::ssize(shape_) + 1);
    if (!along) return std::nullopt;
    shape_.insert(shape_.begin() + *along, Size{});
    return shape_;
  }

  MaybeShape alongFeatures(size_t along) {
    const Symbol op = node_->kind();
    const int64_t size = shape_[along].factor;
    if (op == aten::select || op == aten::unbind || (op == aten::squeeze && size == 1)) return without(along);
    if (op == aten::slice) return ofSlice(along, size);
    if (op == aten::unflatten) {
      const auto sizes = sizesIn(argument(node_, "sizes"));
      return sizes ? regrouped(along, along, *sizes) : std::nullopt;
    }
    const int64_t pieces = std::ssize(resultsOf(node_));
    if (pieces == 0 || size % pieces != 0) return std::nullopt;
    const bool areEqual = (op == aten::chunk && number("chunks") == pieces) ||
                          (op == aten::split && premises_.fixedValueOf(node_->input(1)) == size / pieces);
    return areEqual ? with(along, size / pieces) : std::nullopt;
  }

  MaybeShape ofSlice(size_t along, int64_t size) {
    const auto bounds = boundsOfSlice(node_, premises_);
    const int64_t step = number("step").value_or(0);
    if (!bounds || step < 1) return std::nullopt;
    const auto place = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size); };
    const int64_t count = place(bounds->second) - place(bounds->first);
    return count > 0 ? with(along, (count - 1) / step + 1) : std::nullopt;
  }

  Node* node_;
  TokenShape shape_;
  Premises& premises_;
};

}  // namespace

bool isPointwise(Node* node) {
  const torch::jit::Operator* op = node->maybeOperator();
  if (op == nullptr || op->schema().is_mutable() || node->outputs().size() != 1 || !isTensor(node->output()))
    return false;
  const auto tags = op->getTags();
  return isElementwise(node->kind()) || std::ranges::find(tags, at::Tag::pointwise) != tags.end();
}

bool isConversion(const Node* node) {
  return node->kind() == aten::to || node->kind() == aten::type_as || node->kind() == aten::contiguous ||
         node->kind() == aten::detach;
}

std::optional<TokenShape> shapeOfResults(Node* node, TokenShape shape, Premises& premises) {
  return ShapeRules(node, std::move(shape), premises).apply();
}

std::optional<size_t> dimArgument(Node* node, const char* name, const TokenShape& shape, Premises& premises) {
  return wrappedDim(premises.fixedValueOf(argument(node, name)), std::ssize(shape));
}

std::optional<std::pair<int64_t, int64_t>> boundsOfSlice(Node* node, Premises& premises) {
  const auto bound = [&](const char* name, int64_t omitted) {
    return isOmitted(node, name) ? omitted : premises.fixedValueOf(argument(node, name));
  };
  if (node->kind() == aten::select) {
    const auto index = bound("index", 0);
    if (!index || *index == INT64_MAX) return std::nullopt;
    return std::pair(*index, *index == -1 ? INT64_MAX : *index + 1);
  }
  const auto start = bound("start", 0), end = bound("end", INT64_MAX);
  return start && end ? std::optional(std::pair(*start, *end)) : std::nullopt;
}

}  // namespace jitquant::passes
