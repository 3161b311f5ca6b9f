#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "passes/ir/modules.h"

namespace jitquant::passes {

// The values of a graph that do not depend on its inputs: attributes, constants, and what is
// computed from them. Before freezing an attribute may still change, so rewrites rely only on the
// shape and dtype of what they get here.
class StoredValues {
 public:
  StoredValues(Module module, const GraphPtr& graph);

  bool contains(const Value* value) const { return stored_.contains(value); }
  std::optional<at::Tensor> tensor(Value* value);
  // Also true of an optional attribute that holds None, if no method assigns one of its name.
  bool isNone(Value* value);

 private:
  bool isStored(Node* node) const;
  std::optional<IValue> evaluate(Value* value);

  Module module_;
  std::unordered_set<const Value*> stored_;
  std::unordered_map<const Value*, IValue> evaluated_;
  std::optional<std::set<std::string>> assignedNames_;
};

}  // namespace jitquant::passes
