// The ops after a layer that can run on packed tokens, and the readers that say which tokens to keep.
#pragma once

#include <unordered_set>

#include "passes/padding/premises.h"

namespace jitquant::passes {

struct TokenRegion {
  // A use with the shape that its value has, or expands to, in the padded batch.
  struct Crossing {
    Use use;
    TokenShape shape;
    std::optional<int64_t> limit = std::nullopt;  // of the tokens that an exit needs of each sample
  };

  // A reader ignores the tokens at which these are zero, or nonzero if they hide.
  struct Weights {
    Value* tensor;
    TokenShape shape;
    bool hide = false;
  };

  Premises premises;
  // Where it ends, in the first layer's block: at the last node that reads a packed value, or at the one that
  // may read all tokens.
  Node* last = nullptr;
  bool isSealed = false;  // no node does that

  std::vector<Crossing> entries{}, exits{};
  // The queries of outer attention are not packed.
  std::vector<Node*> attentions{}, outerAttentions{};
  // Sizes of packed values are read, and given to reshapes, as they are in the padded batch.
  std::vector<Value*> sizes{};
  std::vector<Node*> reshapes{};

  // What the exits read, as jitquant::find_tokens takes it.
  std::vector<int64_t> slices{};
  std::vector<Weights> weights{};
};

bool isMaskedAttention(const Node* node);

// `hiddenStrides` is that of tensorsWithHiddenStrides.
TokenRegion growTokenRegion(Premises premises, const std::unordered_set<const Value*>& hiddenStrides);

}  // namespace jitquant::passes
