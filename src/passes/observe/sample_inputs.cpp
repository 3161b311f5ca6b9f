#include <c10/util/StringUtil.h>
#include <torch/csrc/jit/frontend/resolver.h>

#include <algorithm>

#include "passes/ir/attribute_names.h"
#include "passes/observe/passes.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// Writes the TorchScript that hands a value to the sample part by part. No attribute can hold values of any
// type, so each call is kept as tensors and texts.
class Flattener {
 public:
  // False if the type has a part that cannot be kept, such as an object.
  bool add(const std::string& value, const c10::TypePtr& type, const std::string& indent) {
    using Kind = c10::TypeKind;
    const std::string part = "part" + std::to_string(parts_++), inner = indent + "  ";
    const auto line = [&](const auto&... words) { source_ += c10::str(indent, words..., "\n"); };
    const auto held = type->containedTypes();
    switch (type->kind()) {
      case Kind::TensorType:
        line("self.add_tensor(", value, ")");
        return true;
      case Kind::IntType:
      case Kind::FloatType:
      case Kind::BoolType:
      case Kind::StringType:
        line("self.add_text(str(", value, "))");
        return true;
      case Kind::OptionalType:
        line(part, " = ", value);
        line("self.add_text(str(", part, " is not None))");
        line("if ", part, " is not None:");
        return add(part, held[0], inner);
      case Kind::ListType:
        line("self.add_text(str(len(", value, ")))");
        line("for ", part, " in ", value, ":");
        return add(part, held[0], inner);
      case Kind::DictType:
        line("self.add_text(str(len(", value, ")))");
        line("for ", part, " in ", value, ".items():");
        return add(part + "[0]", held[0], inner) && add(part + "[1]", held[1], inner);
      case Kind::TupleType:
        line("pass");
        for (size_t i = 0; i < held.size(); ++i) {
          if (!add(c10::str(value, "[", i, "]"), held[i], indent)) return false;
        }
        return true;
      default:
        return false;
    }
  }

  const std::string& source() const { return source_; }

 private:
  std::string source_;
  int parts_ = 0;
};

// The names of the model's own classes mean nothing in the sample's code.
class NamedTypes : public torch::jit::NativeResolver {
 public:
  std::string annotationOf(const c10::TypePtr& type) {
    return types_.emplace("Type" + std::to_string(types_.size()), type).first->first;
  }

  c10::TypePtr resolveType(const std::string& name, const torch::jit::SourceRange& /*range*/) override {
    const auto found = types_.find(name);
    return found == types_.end() ? nullptr : found->second;
  }

 private:
  std::map<std::string, c10::TypePtr> types_;
};

// Gives the sample a method of this name, which takes the arguments of `method` and begins a call with them.
bool defineIntake(Module& sample, const std::string& name, const torch::jit::Method& method) {
  const auto types = std::make_shared<NamedTypes>();
  Flattener flattener;
  std::string parameters = "self";
  const auto& arguments = method.function().getSchema().arguments();
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string argument = "argument" + std::to_string(i);
    if (!flattener.add(argument, arguments[i].type(), "  ")) return false;
    parameters += c10::str(", ", argument, ": ", types->annotationOf(arguments[i].type()));
  }
  sample.define(c10::str("def ", name, "(", parameters, "):\n  self.begin('", method.name(), "')\n",
                         flattener.source()),
                types);
  return true;
}

void callSample(Node* before, const std::string& method, c10::ArrayRef<Value*> arguments) {
  Graph& graph = *before->owningGraph();
  const WithInsertPoint guard(before);
  Node* call = graph.create(prim::CallMethod, {graph.insertGetAttr(graph.inputs().front(), kInputSample)});
  for (Value* argument : arguments) call->addInput(argument);
  graph.insertNode(call)->s_(c10::attr::name, method)->output()->setType(c10::NoneType::get());
}

}  // namespace

void sampleInputs(Module& module, const Module& emptySample) {
  Module sample = privateCopy(emptySample);
  module.register_module(kInputSample, sample);
  for (const torch::jit::Method& method : module.get_methods()) {
    const GraphPtr graph = method.graph();
    const std::string intake = "begin_" + method.name();
    if (std::ranges::none_of(allNodes(graph), hasWeights) || !defineIntake(sample, intake, method)) continue;
    callSample(graph->block()->nodes().front(), intake, graph->inputs().slice(1));
    callSample(graph->return_node(), "commit", {});
  }
}

void removeInputSample(const Module& module, const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (node->kind() != prim::CallMethod) continue;
    const auto callee = findSubmodule(module, node->input(0));
    if (callee && callee->path == kInputSample) node->destroy();
  }
}

}  // namespace jitquant::passes
