#include "passes/padding/shapes.h"

#include <algorithm>

namespace jitquant::passes {
namespace {

// The batch and the tokens in their order, with the products of what lies before, between and after them.
TokenShape skeletonOf(const TokenShape& shape, bool tokensFirst) {
  TokenShape skeleton{Size{}};
  for (const Size size : shape) {
    for (const bool isTokens : {tokensFirst, !tokensFirst}) {
      if (isTokens ? size.hasTokens : size.hasBatch)
        skeleton.insert(skeleton.end(), {isTokens ? kTokenCount : kBatchSize, Size{}});
    }
    skeleton.back().factor *= size.factor;
  }
  return skeleton;
}

}  // namespace

std::optional<Size> productOf(Size a, Size b) {
  Size product{0, a.hasBatch || b.hasBatch, a.hasTokens || b.hasTokens};
  const bool hasSquare = (a.hasBatch && b.hasBatch) || (a.hasTokens && b.hasTokens);
  if (hasSquare || __builtin_mul_overflow(a.factor, b.factor, &product.factor)) return std::nullopt;
  return product;
}

std::optional<Size> quotientOf(Size a, Size b) {
  if (b.factor <= 0 || a.factor % b.factor != 0 || (b.hasBatch && !a.hasBatch) ||
      (b.hasTokens && !a.hasTokens))
    return std::nullopt;
  return Size{a.factor / b.factor, a.hasBatch && !b.hasBatch, a.hasTokens && !b.hasTokens};
}

std::optional<int64_t> dimOf(const TokenShape& shape, Size size) {
  const auto place = std::ranges::find(shape, size);
  return place == shape.end() ? std::nullopt : std::optional<int64_t>(place - shape.end());
}

std::optional<TokenShape> broadcastShape(TokenShape shape, const TokenShape& other) {
  if (other.size() > shape.size()) return std::nullopt;
  auto own = shape.end() - std::ssize(other);
  for (const Size size : other) {
    if (*own == Size{} && size.isFixed()) *own = size;
    if (*own++ != size && size != Size{}) return std::nullopt;
  }
  return shape;
}

std::optional<TokenShape> reshapedShape(const TokenShape& shape,
                                        const std::vector<std::optional<Size>>& target, bool tokensFirst) {
  if (std::ranges::count(target, std::optional<Size>()) > 1) return std::nullopt;
  std::optional<Size> missing = Size{};
  for (const Size size : shape) missing = missing ? productOf(*missing, size) : missing;
  for (const auto& size : target) missing = missing && size ? quotientOf(*missing, *size) : missing;
  if (!missing) return std::nullopt;
  TokenShape result;
  for (const auto& size : target) result.push_back(size.value_or(*missing));
  if (skeletonOf(result, tokensFirst) != skeletonOf(shape, tokensFirst)) return std::nullopt;
  return result;
}

}  // namespace jitquant::passes
