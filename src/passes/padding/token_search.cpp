#include "passes/padding/token_search.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "passes/ir/calls.h"

namespace jitquant::passes {
namespace {

// Each test opens a branch, since what comes after it may raise unless it holds. Equal computations are
// made once, as every layer tends to repeat those of the mask.
class SearchBuilder {
 public:
  explicit SearchBuilder(Premises& premises)
      : premises_(premises), graph_(*premises.first()->owningGraph()) {}

  void require(Value* condition) {
    if (std::ranges::any_of(branches_, [&](Node* branch) { return branch->input() == condition; })) return;
    Node* branch = graph_.insertNode(graph_.create(prim::If, {condition}));
    branch->output()->setType(c10::OptionalType::ofTensor());
    graph_.setInsertPoint(branch->addBlock());
    branches_.push_back(branch);
  }

  void requireEqual(Value* value, Size size) {
    Value* actual = hoisted(value);
    if (value->type()->kind() != c10::TypeKind::BoolType)
      return require(call(aten::eq, {actual, number(size)}));
    require(size.factor != 0 ? actual : call(aten::__not__, {actual}));
  }

  // These two give the hoisted tensor.
  Value* requireTensor(Value* optional) {
    Value* x = hoisted(optional);
    if (isTensor(x)) return x;
    require(call(aten::__isnot__, {x, constant(IValue())}));
    return once(prim::unchecked_cast, {x},
                [&] { return graph_.insertUncheckedCast(x, c10::TensorType::get())->node(); })
        ->output();
  }

  Value* requireExpands(Value* tensor, const TokenShape& shape) {
    Value *x = requireTensor(tensor), *sizes = sizesOf(shape);
    require(once(jq::expands_to, {x, sizes}, [&] {
              return insertCall(graph_, jq::expands_to, {{"x", x}, {"shape", sizes}});
            })->output());
    return x;
  }

  // Hands `kept` out of all branches.
  Value* finish(Value* kept) {
    for (Node* branch : std::views::reverse(branches_)) {
      branch->blocks().front()->registerOutput(kept);
      const WithInsertPoint guard(branch->addBlock());
      branch->blocks().back()->registerOutput(graph_.insertConstant(IValue()));
      kept = branch->output();
    }
    return kept;
  }

  Value* hoisted(Value* value) {
    if (const auto given = torch::jit::toIValue(value); given && !given->isTensor()) return constant(*given);
    if (premises_.isFromBefore(value)) return value;
    if (Value* resolved = premises_.resolve(value); resolved != value) return hoisted(resolved);
    if (const auto copy = copies_.find(value); copy != copies_.end()) return copy->second;
    Node* node = value->node();
    if (premises_.describesPacked(value)) {
      const Size size = premises_.valueOf(value).value_or(Size{});
      return value->type()->kind() == c10::TypeKind::BoolType ? constant(size.factor != 0) : number(size);
    }
    const auto hoist = [&](Value* input) { return hoisted(input); };
    const auto insertCopy = [&] { return graph_.insertNode(graph_.createClone(node, hoist)); };
    // Their inputs say all about these.
    const bool isPlain =
        node->kind().is_aten() || node->kind() == prim::ListConstruct || node->kind() == kIsNested;
    Node* copy = isPlain && !node->inputs().empty()
                     ? once(node->kind(), c10::fmap(node->inputs(), hoist), insertCopy)
                     : insertCopy();
    for (Value* output : node->outputs()) copies_[output] = copy->output(output->offset());
    return copies_[value];
  }

  Value* call(Symbol op, const std::vector<Value*>& operands) {
    return once(op, operands, [&] { return insertAten(graph_, op, c10::fmap<NamedValue>(operands))->node(); })
        ->output();
  }

  Value* constant(const IValue& value) {
    const auto isSame = [&](const Value* other) {
      const IValue held = torch::jit::toIValue(other).value_or(IValue());
      return *held.type() == *value.type() && held == value;
    };
    const auto known = std::ranges::find_if(constants_, isSame);
    return known != constants_.end() ? *known : constants_.emplace_back(graph_.insertConstant(value));
  }

  Value* number(Size size) {
    if (size.isFixed()) return constant(size.factor);
    const Size own = size.hasBatch ? kBatchSize : kTokenCount, rest = quotientOf(size, own).value_or(Size{});
    Value* count =
        call(aten::size, {premises_.input(), constant(size.hasBatch == premises_.tokensFirst() ? 1 : 0)});
    return rest == Size{} ? count : call(aten::mul, {count, number(rest)});
  }

  Value* sizesOf(const TokenShape& shape) {
    const auto sizes = c10::fmap(shape, [&](Size size) { return number(size); });
    return once(prim::ListConstruct, sizes, [&] { return insertList(graph_, sizes)->node(); })->output();
  }

  Value* distinctTensors(const std::vector<Value*>& tensors) {
    std::vector<Value*> distinct;
    for (Value* tensor : tensors) {
      if (std::ranges::find(distinct, tensor) == distinct.end()) distinct.push_back(tensor);
    }
    return graph_.insertNode(graph_.createList(c10::TensorType::get(), distinct))->output();
  }

 private:
  template <class Insert>
  Node* once(Symbol op, const std::vector<Value*>& inputs, const Insert& insert) {
    Node*& node = nodes_[{op, inputs}];
    return node != nullptr ? node : node = insert();
  }

  Premises& premises_;
  Graph& graph_;
  std::vector<Node*> branches_;
  std::vector<Value*> constants_;
  std::unordered_map<const Value*, Value*> copies_;
  std::map<std::pair<Symbol, std::vector<Value*>>, Node*> nodes_;
};

// As [sample, token, feature], and zero where they hide.
Value* insertWeights(SearchBuilder& builder, const TokenRegion::Weights& weights) {
  Value* x = builder.requireExpands(weights.tensor, weights.shape);
  if (weights.hide) x = builder.call(aten::logical_not, {x});
  if (weights.shape.size() == 2) return builder.call(aten::unsqueeze, {x, builder.constant(-1)});
  if (weights.shape.front() == kBatchSize) return x;
  x = builder.call(aten::expand, {x, builder.sizesOf(weights.shape)});
  return builder.call(aten::transpose, {x, builder.constant(0), builder.constant(1)});
}

}  // namespace

Value* insertTokenSearch(TokenRegion& region) {
  Premises& premises = region.premises;
  Graph& graph = *premises.first()->owningGraph();
  const WithInsertPoint guard(premises.first());
  SearchBuilder builder(premises);
  Value* input = premises.input();
  builder.require(builder.call(aten::eq, {builder.call(aten::dim, {input}), builder.constant(3)}));
  builder.require(builder.call(aten::__not__, {builder.call(kIsNested, {input})}));
  for (const auto& [value, size] : premises.finalAssumptions()) builder.requireEqual(value, size);
  for (const auto& entry : region.entries) {
    Value* operand = usedValue(entry.use);
    if (operand != input || entry.shape != premises.inputShape())
      builder.requireExpands(operand, entry.shape);
  }

  const auto masks = c10::fmap(region.attentions, [&](Node* attention) {
    const Size heads = premises.packedShape(attention->output())->at(1);
    return builder.requireExpands(argument(attention, "mask"), {kBatchSize, heads, kTokenCount, kTokenCount});
  });
  const auto weights =
      c10::fmap(region.weights, [&](const auto& each) { return insertWeights(builder, each); });
  const auto outerMasks = c10::fmap(region.outerAttentions, [&](Node* attention) {
    return builder.requireTensor(argument(attention, "mask"));
  });
  Node* search = insertCall(graph, jq::find_tokens,
                            {{"batch", builder.number(kBatchSize)},
                             {"length", builder.number(kTokenCount)},
                             {"slices", IValue(region.slices)},
                             {"weights", builder.distinctTensors(weights)},
                             {"outer_masks", builder.distinctTensors(outerMasks)},
                             {"masks", builder.distinctTensors(masks)}});
  return builder.finish(search->output());
}

}  // namespace jitquant::passes
