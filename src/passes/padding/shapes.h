// The shapes of tensors that hold a batch of tokens, whose numbers differ from call to call.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace jitquant::passes {

// factor * batch * tokens, or some of these. Along a dimension of such a size, the factor runs fastest.
struct Size {
  int64_t factor = 1;
  bool hasBatch = false, hasTokens = false;

  bool isFixed() const { return !hasBatch && !hasTokens; }
  bool operator==(const Size&) const = default;
};

inline constexpr Size kBatchSize{.hasBatch = true}, kTokenCount{.hasTokens = true};

// These are empty where the result is no Size.
std::optional<Size> productOf(Size a, Size b);
std::optional<Size> quotientOf(Size a, Size b);

// The batch is in one of its sizes, and so are the tokens.
using TokenShape = std::vector<Size>;

// The dimension of just that size, counted from the end.
std::optional<int64_t> dimOf(const TokenShape& shape, Size size);
inline bool hasTokenDims(const TokenShape& shape) {
  return dimOf(shape, kBatchSize) && dimOf(shape, kTokenCount);
}

// Empty unless each sample and token of `other` meets the same of `shape`, or `other` is the same for all.
std::optional<TokenShape> broadcastShape(TokenShape shape, const TokenShape& other);

// Fills in the one size of `target` that may be missing. Empty if an element would move to another sample or
// token. `tokensFirst` gives their order where they share a dimension.
std::optional<TokenShape> reshapedShape(const TokenShape& shape,
                                        const std::vector<std::optional<Size>>& target, bool tokensFirst);

}  // namespace jitquant::passes
