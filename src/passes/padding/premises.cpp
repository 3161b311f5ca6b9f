#include "passes/padding/premises.h"

#include <algorithm>

#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

Size truth(bool holds) { return {holds ? 1 : 0}; }

// A trace holds some numbers as tensors.
std::optional<Size> constantWholeNumber(const Value* value) {
  const auto tensor = constantTensor(value);
  if (tensor)
    return tensor->dim() == 0 && tensor->scalar_type() == at::kLong
               ? std::optional(Size{tensor->item<int64_t>()})
               : std::nullopt;
  if (const auto number = torch::jit::toIValue(value); number && (number->isInt() || number->isBool()))
    return Size{number->toScalar().toLong()};
  return std::nullopt;
}

std::optional<Size> fixedArithmetic(Symbol op, int64_t a, int64_t b) {
  int64_t result = 0;
  if (op == aten::add && !__builtin_add_overflow(a, b, &result)) return Size{result};
  if (op == aten::sub && !__builtin_sub_overflow(a, b, &result)) return Size{result};
  if (op == prim::max) return Size{std::max(a, b)};
  if (op == aten::eq || op == aten::ne) return truth((a == b) == (op == aten::eq));
  if (op == aten::lt || op == aten::ge) return truth((a < b) == (op == aten::lt));
  if (op == aten::gt || op == aten::le) return truth((a > b) == (op == aten::gt));
  return std::nullopt;
}

bool isWithin(const Node* node, const Node* outer) {
  while (node != nullptr && node != outer) node = node->owningBlock()->owningNode();
  return node != nullptr;
}

// Of the ops with weights, only a lookup in a float table may run twice.
bool mayRunTwice(Node* node) {
  if (hasWeights(node)) return hasRole(node, Role::Lookup) && schemeOf(node) == Scheme::Float;
  return !node->hasSideEffects() && !node->isNondeterministic() && !isOwnOperator(node->kind()) &&
         node->kind() != prim::GetAttr && node->kind() != prim::Loop;
}

}  // namespace

Premises::Premises(Node* first, int64_t features, Guess guess, const Facts& facts)
    : first_(first), guess_(guess), facts_(&facts), inputShape_{kBatchSize, kTokenCount, {features}} {
  if (guess.tokensFirst) std::swap(inputShape_[0], inputShape_[1]);
}

const std::vector<Premises::Assumption>& Premises::finalAssumptions() {
  areFinal_ = true;
  return assumptions_;
}

const TokenShape* Premises::packedShape(const Value* value) const {
  const auto entry = packed_.find(value);
  return entry == packed_.end() ? nullptr : &entry->second;
}

std::optional<Size> Premises::valueOf(Value* value) {
  if (const auto entry = values_.find(value); entry != values_.end()) return entry->second;
  const auto result = evaluate(value);
  return values_[value] = result;
}

std::optional<int64_t> Premises::fixedValueOf(Value* value) {
  const auto size = valueOf(value);
  return size && size->isFixed() ? std::optional(size->factor) : std::nullopt;
}

bool Premises::assume(Value* value, Size size) {
  if (areFinal_ || !canHoist(value)) return false;
  assumptions_.emplace_back(value, size);
  values_[value] = size;
  return true;
}

Block* Premises::takenBlock(Node* node) {
  const auto condition = node->kind() == prim::If ? fixedValueOf(node->input()) : std::nullopt;
  return condition ? node->blocks()[*condition != 0 ? 0 : 1] : nullptr;
}

Value* Premises::resolve(Value* value) {
  while (Block* block = takenBlock(value->node())) value = block->outputs()[value->offset()];
  return value;
}

const TokenShape* Premises::knownShape(Value* tensor) {
  return tensor == input() ? &inputShape_ : packedShape(tensor);
}

std::optional<Size> Premises::sizeAlong(Value* tensor, std::optional<int64_t> dim) {
  const TokenShape* shape = knownShape(tensor);
  if (shape == nullptr || !dim || *dim < -std::ssize(*shape) || *dim >= std::ssize(*shape))
    return std::nullopt;
  return *dim < 0 ? shape->end()[*dim] : (*shape)[*dim];
}

std::optional<Size> Premises::evaluate(Value* value) {
  if (Value* resolved = resolve(value); resolved != value) return valueOf(resolved);
  Node* node = value->node();
  if (node->kind() == prim::Constant) return constantWholeNumber(value);
  if (node->kind() == prim::ListUnpack && node->input()->node()->kind() == aten::size)
    return sizeAlong(node->input()->node()->input(0), value->offset());
  if (node->inputs().empty() || !node->blocks().empty()) return std::nullopt;
  const auto answer = evaluateQuery(node);
  return answer ? answer : evaluateArithmetic(node);
}

std::optional<Size> Premises::evaluateQuery(Node* node) {
  const Symbol op = node->kind();
  Value* subject = node->input(0);
  const TokenShape* shape = knownShape(subject);
  if (op == aten::size && node->inputs().size() == 2) return sizeAlong(subject, fixedValueOf(node->input(1)));
  if (op == aten::dim && shape != nullptr) return Size{std::ssize(*shape)};
  if (op == prim::dtype && (*facts_)[subject].isFloat32) return Size{static_cast<int64_t>(at::kFloat)};
  if ((op == aten::__is__ || op == aten::__isnot__) && node->input(1)->mustBeNone()) {
    const Value* source = resolve(subject);
    if (isTensor(source) || source->mustBeNone()) return truth(isTensor(source) == (op == aten::__isnot__));
  }
  if (op != kIsNested) return std::nullopt;
  if (shape != nullptr) return truth(false);
  if (resolve(subject)->node()->kind() == aten::_nested_tensor_from_mask) return truth(true);
  return assume(node->output(), truth(guess_.isNested)) ? std::optional(truth(guess_.isNested))
                                                        : std::nullopt;
}

std::optional<Size> Premises::evaluateArithmetic(Node* node) {
  const Symbol op = node->kind();
  const auto a = valueOf(node->input(0));
  if (!a) return std::nullopt;
  if (op == prim::NumToTensor || op == aten::Int) return a;
  if (op == aten::neg) return productOf(*a, {-1});
  if (op == aten::__not__) return truth(a->factor == 0);
  const bool dividesWhole = op == aten::floordiv || (op == aten::div && hasArgument(node, "rounding_mode") &&
                                                     !isOmitted(node, "rounding_mode"));
  const auto b = node->inputs().size() == 2 || dividesWhole ? valueOf(node->input(1)) : std::nullopt;
  if (!b) return std::nullopt;
  if (dividesWhole) return quotientOf(*a, *b);
  if (op == aten::mul) return productOf(*a, *b);
  if ((op == aten::eq || op == aten::ne) && a == b) return truth(op == aten::eq);
  return a->isFixed() && b->isFixed() ? fixedArithmetic(op, a->factor, b->factor) : std::nullopt;
}

bool Premises::describesPacked(const Value* value) const {
  const Node* query =
      value->node()->kind() == prim::ListUnpack ? value->node()->input()->node() : value->node();
  return !isTensor(value) && !query->inputs().empty() && packed_.contains(query->input(0));
}

bool Premises::canHoist(Value* value) {
  if (isFromBefore(value)) return true;
  if (Value* resolved = resolve(value); resolved != value) return canHoist(resolved);
  if (describesPacked(value)) return valueOf(value).has_value();
  if (const auto entry = hoistable_.find(value); entry != hoistable_.end()) return entry->second;
  const bool result = !packed_.contains(value) && canCopy(value->node(), value->node());
  return hoistable_[value] = result;
}

bool Premises::canCopy(Node* node, const Node* outermost) {
  const auto isAtHand = [&](Value* value) { return isWithin(value->node(), outermost) || canHoist(value); };
  return mayRunTwice(node) && std::ranges::all_of(node->inputs(), isAtHand) &&
         std::ranges::all_of(node->blocks(), [&](Block* block) {
           return std::all_of(block->nodes().begin(), block->nodes().end(),
                              [&](Node* inner) { return canCopy(inner, outermost); }) &&
                  std::ranges::all_of(block->outputs(), isAtHand);
         });
}

}  // namespace jitquant::passes
