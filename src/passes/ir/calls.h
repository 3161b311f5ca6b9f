// Builds and reads calls of operators by the names of their arguments.
#pragma once

#include <initializer_list>

#include "passes/ir/operators.h"

namespace jitquant::passes {

// `value` is a value of the graph, or anything that can be a constant.
struct Argument {
  const char* name;
  NamedValue value;
};

class Arguments {
 public:
  Arguments() = default;
  Arguments(std::initializer_list<Argument> arguments) : list_(arguments) {}

  Arguments& add(std::initializer_list<Argument> arguments);
  // Adds these arguments of another call, under the same names.
  Arguments& take(const Node* call, std::initializer_list<const char*> names);
  // Adds each argument of `call` whose name `callee` has too, unless it has been given.
  Arguments& takeShared(const Node* call, Symbol callee);

  const NamedValue* find(std::string_view name) const;
  const std::vector<Argument>& list() const { return list_; }

 private:
  std::vector<Argument> list_;
};

bool hasArgument(const Node* call, const char* name);
// These raise if the operator has no such argument.
Value* argument(const Node* call, const char* name);
Use argumentUse(Node* call, const char* name);
bool isArgument(const Use& use, const char* name);
void setArgument(Node* call, const char* name, Value* value);

// Empty unless the argument is a constant of that type.
inline std::optional<double> numberArgument(const Node* call, const char* name) {
  return constantNumber(argument(call, name));
}
inline std::optional<at::Tensor> tensorArgument(const Node* call, const char* name) {
  return constantTensor(argument(call, name));
}
std::optional<std::string> textArgument(const Node* call, const char* name);

inline bool isOmitted(const Node* call, const char* name) { return argument(call, name)->mustBeNone(); }

// Whether the argument is this constant, or a constant list of only that.
bool isEverywhere(const Node* call, const char* name, int64_t number);

// Whether it is an aten::transpose of these two dimensions, in either order.
bool isTranspose(const Node* call, int64_t first, int64_t second);
// Whether it is an aten::slice that keeps all of a tensor.
bool isWholeSlice(const Node* call);

// Inserts a call at the graph's insertion point. Omitted arguments take their defaults.
Node* insertCall(Graph& graph, Symbol op, const Arguments& arguments);

// Inserts a call in the place of `node`, with its annotations and source range, and destroys `node`.
Node* replaceWithCall(Node* node, Symbol op, const Arguments& arguments);

// For torch's arithmetic and views, whose operands are plain from their order.
Value* insertAten(Graph& graph, Symbol op, const std::vector<NamedValue>& operands);

// The arguments of one of jitquant's operators in its own order, with defaults for the omitted ones. All
// must be constants.
torch::jit::Stack constantStack(Symbol op, const Arguments& arguments);

// Runs one of jitquant's operators now, and returns its first result.
IValue runOperator(Symbol op, torch::jit::Stack stack);

}  // namespace jitquant::passes
