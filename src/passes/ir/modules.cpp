#include "passes/ir/modules.h"

#include <c10/core/GradMode.h>
#include <torch/csrc/jit/api/function_impl.h>

#include <algorithm>

#include "passes/ir/deep_copy.h"

namespace jitquant::passes {
namespace {

using torch::jit::CompilationUnit;
using torch::jit::Function;

Function* copyFunction(Function& function, Module& target) {
  const GraphPtr graph = torch::jit::toGraphFunction(function).graph()->copy();
  graph->inputs().front()->setType(target.type());
  const c10::QualifiedName name(*target.type()->name(), function.name());  // NOLINT(*-optional-access)
  Function* copy = target._ivalue()->compilation_unit()->create_function(name, graph);
  std::vector<c10::Argument> arguments = function.getSchema().arguments();
  arguments.front() = arguments.front().cloneWithType(target.type());
  copy->setSchema(function.getSchema().cloneWithArguments(std::move(arguments)));
  return copy;
}

// A copy gets a unit of its own, which is freed with it, unlike Python's global one. Its graphs may mention
// classes of the unit that the first original came from, so it keeps that alive. It lets go of the copies in
// between, whose graphs may hold float weights.
struct UnitDeleter {
  std::shared_ptr<CompilationUnit> original;

  void operator()(CompilationUnit* unit) const { delete unit; }
};

}  // namespace

Module emptyModuleLike(const Module& like) {
  const std::shared_ptr<CompilationUnit> old = like._ivalue()->compilation_unit();
  const auto* ofCopy = std::get_deleter<UnitDeleter>(old);
  std::shared_ptr<CompilationUnit> unit(new CompilationUnit, ofCopy != nullptr ? *ofCopy : UnitDeleter{old});
  Module module(like.type()->name().value_or("Module"), std::move(unit));
  for (size_t i = 0; i < like.type()->numConstants(); ++i) {
    module.type()->addConstant(like.type()->getConstantName(i), like.type()->getConstant(i));
  }
  return module;
}

void copyAttribute(const Module& source, Module& target, const std::string& name, const IValue& value) {
  const c10::ClassTypePtr& type = source.type();
  const size_t slot = type->getAttributeSlot(name);
  target.register_attribute(name, value.isModule() ? value.type() : type->getAttribute(slot), value,
                            type->is_parameter(slot), type->is_buffer(slot));
}

void copyMethods(const Module& source, Module& target) {
  const c10::ClassTypePtr& from = source.type();
  const c10::ClassTypePtr& to = target.type();
  for (Function* method : from->methods()) to->addMethod(copyFunction(*method, target));
  // A hook that was registered twice is one function.
  std::unordered_map<Function*, Function*> hooks;
  const auto copyHook = [&](Function* hook) {
    Function*& copy = hooks[hook];
    if (copy == nullptr) copy = copyFunction(*hook, target);
    return copy;
  };
  for (Function* hook : from->getForwardPreHooks()) to->addForwardPreHook(copyHook(hook));
  for (Function* hook : from->getForwardHooks()) to->addForwardHook(copyHook(hook));
}

Module privateCopy(const Module& module) {
  const c10::NoGradGuard noGrad;
  const Module values = deepCopy(module._ivalue()).toModule();
  Module copy = emptyModuleLike(module);
  for (const auto& attribute : values.named_attributes(/*recurse=*/false)) {
    copyAttribute(module, copy, attribute.name, attribute.value);
  }
  copyMethods(module, copy);
  return copy;
}

std::vector<torch::jit::GraphFunction*> functionsOf(const Module& module) {
  std::vector<torch::jit::GraphFunction*> functions;
  for (Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    functions.push_back(&torch::jit::toGraphFunction(*function));
  }
  return functions;
}

std::vector<GraphPtr> graphsOf(const Module& module) {
  return c10::fmap(functionsOf(module), [](const auto* function) { return function->graph(); });
}

std::vector<Node*> allNodes(const Module& module) {
  std::vector<Node*> nodes;
  for (const GraphPtr& graph : graphsOf(module))
    std::ranges::copy(allNodes(graph), std::back_inserter(nodes));
  return nodes;
}

std::string parentPath(const std::string& path) {
  const size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string::npos ? 0 : dot);
}

std::optional<Submodule> findSubmodule(const Module& root, const Value* value) {
  if (value == value->owningGraph()->inputs().front() && value->type()->is_module()) {
    return Submodule{root, ""};
  }
  if (value->node()->kind() != prim::GetAttr) return std::nullopt;
  const auto attribute = findAttribute(root, value->node());
  if (!attribute) return std::nullopt;
  const IValue held = attribute->value();
  return held.isModule() ? std::optional(Submodule{held.toModule(), attribute->path()}) : std::nullopt;
}

std::optional<Attribute> findAttribute(const Module& root, const Node* node) {
  if (node->kind() != prim::GetAttr && node->kind() != prim::SetAttr) return std::nullopt;
  auto owner = findSubmodule(root, node->input(0));
  if (!owner) return std::nullopt;
  return Attribute{*std::move(owner), node->s(c10::attr::name)};
}

std::optional<Attribute> findAttribute(const Module& root, const std::string& path) {
  Attribute attribute{{root, ""}, path};
  if (const size_t dot = path.rfind('.'); dot != std::string::npos) {
    const auto parent = findAttribute(root, path.substr(0, dot));
    if (!parent || !parent->owner.module.hasattr(parent->name) || !parent->value().isModule()) {
      return std::nullopt;
    }
    attribute = {{parent->value().toModule(), parent->path()}, path.substr(dot + 1)};
  }
  const Module& owner = attribute.owner.module;
  if (!owner.hasattr(attribute.name) && !owner.find_method(attribute.name)) return std::nullopt;
  return attribute;
}

}  // namespace jitquant::passes
