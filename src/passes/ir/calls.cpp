#include "passes/ir/calls.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

namespace jitquant::passes {
namespace {

// None of jitquant's operators has overloads.
const torch::jit::Operator& ownOperator(Symbol op) {
  const auto& overloads = torch::jit::getAllOperatorsFor(op);
  TORCH_INTERNAL_ASSERT(overloads.size() == 1, op.toQualString(), " is not registered");
  return *overloads.front();
}

size_t offsetOfArgument(const Node* call, const char* name) {
  const auto offset = call->schema().argumentIndexWithName(name);
  TORCH_INTERNAL_ASSERT(offset, call->kind().toQualString(), " has no argument '", name, "'");
  return offset.value_or(0);
}

}  // namespace

Arguments& Arguments::add(std::initializer_list<Argument> arguments) {
  list_.insert(list_.end(), arguments);
  return *this;
}

Arguments& Arguments::take(const Node* call, std::initializer_list<const char*> names) {
  for (const char* name : names) list_.push_back({name, argument(call, name)});
  return *this;
}

Arguments& Arguments::takeShared(const Node* call, Symbol callee) {
  for (const c10::Argument& declared : ownOperator(callee).schema().arguments()) {
    const char* name = declared.name().c_str();
    if (find(name) == nullptr && hasArgument(call, name)) take(call, {name});
  }
  return *this;
}

const NamedValue* Arguments::find(std::string_view name) const {
  const auto given = std::ranges::find_if(list_, [&](const Argument& other) { return other.name == name; });
  return given == list_.end() ? nullptr : &given->value;
}

bool hasArgument(const Node* call, const char* name) {
  const c10::FunctionSchema* schema = call->maybeSchema();
  return schema != nullptr && schema->argumentIndexWithName(name).has_value();
}

Value* argument(const Node* call, const char* name) { return call->input(offsetOfArgument(call, name)); }

Use argumentUse(Node* call, const char* name) { return {call, offsetOfArgument(call, name)}; }

bool isArgument(const Use& use, const char* name) { return use.offset == offsetOfArgument(use.user, name); }

void setArgument(Node* call, const char* name, Value* value) {
  call->replaceInput(offsetOfArgument(call, name), value);
}

std::optional<std::string> textArgument(const Node* call, const char* name) {
  return torch::jit::constant_as<std::string>(argument(call, name));
}

bool isEverywhere(const Node* call, const char* name, int64_t number) {
  const IValue given = torch::jit::toIValue(argument(call, name)).value_or(IValue());
  if (!given.isIntList()) return given.isInt() && given.toInt() == number;
  return std::ranges::all_of(given.toIntVector(), [&](int64_t value) { return value == number; });
}

bool isTranspose(const Node* call, int64_t first, int64_t second) {
  if (call->kind() != aten::transpose) return false;
  const auto dim = [&](const char* name) { return torch::jit::constant_as<int64_t>(argument(call, name)); };
  return (dim("dim0") == first && dim("dim1") == second) || (dim("dim0") == second && dim("dim1") == first);
}

bool isWholeSlice(const Node* call) {
  return call->kind() == aten::slice && isTensor(call->input(0)) &&
         (isOmitted(call, "start") || numberArgument(call, "start") == 0.0) &&
         (isOmitted(call, "end") || numberArgument(call, "end") == static_cast<double>(INT64_MAX)) &&
         numberArgument(call, "step") == 1.0;
}

Node* insertCall(Graph& graph, Symbol op, const Arguments& arguments) {
  const auto keywords = c10::fmap(arguments.list(), [&](const Argument& given) {
    return NamedValue(given.name, given.value.value(graph));
  });
  Node* node = graph.insert(op, {}, keywords)->node();
  if (node->kind() != prim::TupleConstruct) return node;
  // torch packs the results of an operator that has several.
  Node* call = node->input(0)->node();
  node->destroy();
  return call;
}

Node* replaceWithCall(Node* node, Symbol op, const Arguments& arguments) {
  const WithInsertPoint guard(node);
  Node* replacement = insertCall(*node->owningGraph(), op, arguments);
  replacement->copyAttributes(*node);
  replacement->setSourceRange(node->sourceRange());
  node->replaceAllUsesWith(replacement);
  node->destroy();
  return replacement;
}

Value* insertAten(Graph& graph, Symbol op, const std::vector<NamedValue>& operands) {
  TORCH_INTERNAL_ASSERT(!isOwnOperator(op), op.toQualString(), " takes its arguments by name");
  return graph.insert(op, operands);
}

torch::jit::Stack constantStack(Symbol op, const Arguments& arguments) {
  Graph scratch;
  return c10::fmap(ownOperator(op).schema().arguments(), [&](const c10::Argument& declared) {
    const NamedValue* given = arguments.find(declared.name());
    const auto constant =
        given != nullptr ? torch::jit::toIValue(given->value(scratch)) : declared.default_value();
    TORCH_INTERNAL_ASSERT(constant, op.toQualString(), " needs a constant '", declared.name(), "'");
    return constant.value_or(IValue());
  });
}

IValue runOperator(Symbol op, torch::jit::Stack stack) {
  ownOperator(op).getOperation()(stack);
  return stack.front();
}

}  // namespace jitquant::passes
