// What follows from taking a layer's input for a batch of tokens. The graph tests the premises in each call,
// and packs the tokens only if they hold.
#pragma once

#include <unordered_map>

#include "passes/analysis/tensor_facts.h"
#include "passes/padding/shapes.h"

namespace jitquant::passes {

inline const Symbol kIsNested = Symbol::prim("is_nested");

// What the graph does not say.
struct Guess {
  bool tokensFirst;  // the input is [token, sample, feature], and not [sample, token, feature]
  bool isNested;     // the answer when a branch asks whether a tensor from before is a nested one
};

class Premises {
 public:
  // An int or a bool, and what it is taken to be.
  using Assumption = std::pair<Value*, Size>;

  // `first` is a linear layer with `features` inputs.
  Premises(Node* first, int64_t features, Guess guess, const Facts& facts);

  Node* first() const { return first_; }
  Value* input() const { return first_->input(0); }
  const TokenShape& inputShape() const { return inputShape_; }
  bool tokensFirst() const { return guess_.tokensFirst; }
  // Each may rest on the ones before it. After this call nothing more is assumed.
  const std::vector<Assumption>& finalAssumptions();

  // The shape that a packed value has in the padded batch. Null for any other value.
  const TokenShape* packedShape(const Value* value) const;
  void setPacked(const Value* value, TokenShape shape) { packed_[value] = std::move(shape); }

  // Of an int or a bool.
  std::optional<Size> valueOf(Value* value);
  std::optional<int64_t> fixedValueOf(Value* value);
  // Fails if the value cannot be tested in time.
  bool assume(Value* value, Size size);

  // Null unless the node is a branch whose condition is known.
  Block* takenBlock(Node* node);
  // Looks through such branches.
  Value* resolve(Value* value);

  bool isFromBefore(const Value* value) const { return first_->isDominatedBy(value->node()); }
  // Whether it is a size, or the like, of a packed value.
  bool describesPacked(const Value* value) const;
  // Whether a copy of its computation can run before the first layer, and at little cost.
  bool canHoist(Value* value);

 private:
  std::optional<Size> evaluate(Value* value);
  std::optional<Size> evaluateQuery(Node* node);
  std::optional<Size> evaluateArithmetic(Node* node);
  std::optional<Size> sizeAlong(Value* tensor, std::optional<int64_t> dim);
  const TokenShape* knownShape(Value* tensor);
  bool canCopy(Node* node, const Node* outermost);

  Node* first_;
  Guess guess_;
  const Facts* facts_;
  TokenShape inputShape_;
  std::vector<Assumption> assumptions_;
  bool areFinal_ = false;
  std::unordered_map<const Value*, TokenShape> packed_;
  std::unordered_map<const Value*, std::optional<Size>> values_;
  std::unordered_map<const Value*, bool> hoistable_;
};

}  // namespace jitquant::passes
