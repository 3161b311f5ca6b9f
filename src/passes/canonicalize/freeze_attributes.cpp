// torch's freeze_module drops hooks, and refuses indexed module lists and attributes that overlap.
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <set>

#include "passes/analysis/fresh_results.h"
#include "passes/analysis/mutable_attributes.h"
#include "passes/canonicalize/passes.h"

namespace jitquant::passes {
namespace {

using Paths = std::set<std::string>;

// Whether `path`, or a module that it lies in, is listed.
bool isWithin(const Paths& paths, std::string path) {
  while (!paths.contains(path)) {
    if (path.empty()) return false;
    path = parentPath(path);
  }
  return true;
}

bool hasPathBelow(const Paths& paths, const std::string& path) {
  const auto next = paths.lower_bound(path + ".");
  return next != paths.end() && next->starts_with(path + ".");
}

// Submodules that are handed to code which was not inlined, and which may use any part of them.
Paths escapingModules(const Module& module) {
  Paths paths;
  for (const GraphPtr& graph : graphsOf(module)) {
    for (Node* node : allNodes(graph)) {
      const bool isAccess = node->kind() == prim::GetAttr || node->kind() == prim::SetAttr;
      for (const Value* input : node->inputs().slice(isAccess ? 1 : 0)) {
        if (const auto submodule = findSubmodule(module, input)) paths.insert(submodule->path);
      }
      for (Block* block : node->blocks()) {
        for (const Value* output : block->outputs()) {
          if (const auto submodule = findSubmodule(module, output)) paths.insert(submodule->path);
        }
      }
    }
  }
  return paths;
}

Paths preservedPaths(const Module& module, const std::vector<std::string>& names) {
  Paths paths;
  for (const std::string& name : names) {
    const auto attribute = findAttribute(module, name);
    TORCH_CHECK_VALUE(attribute, "preserved_attrs names '", name,
                      "', which is not an attribute or method of the model.");
    // A submodule's method may use any part of it. The model's own methods are always kept.
    if (attribute->owner.module.hasattr(attribute->name)) {
      paths.insert(name);
    } else if (!attribute->owner.path.empty()) {
      paths.insert(attribute->owner.path);
    }
  }
  return paths;
}

bool isParameter(const Attribute& attribute) {
  const c10::ClassTypePtr type = attribute.owner.module.type();
  return type->is_parameter(type->getAttributeSlot(attribute.name));
}

// Code that was not inlined may change the state of an escaping module, but not its parameters.
void foldAttributes(const Module& module, const GraphPtr& graph, const Paths& live, const Paths& escaping) {
  std::vector<std::pair<Node*, IValue>> fixed;
  std::unordered_set<const Value*> variable;
  for (Node* node : allNodes(graph)) {
    const auto attribute = node->kind() == prim::GetAttr ? findAttribute(module, node) : std::nullopt;
    if (!attribute || attribute->value().isModule()) continue;
    const std::string path = attribute->path();
    if (attribute->value().isObject() || isWithin(live, path) ||
        (isWithin(escaping, path) && !isParameter(*attribute))) {
      variable.insert(node->output());
    } else {
      fixed.emplace_back(node, attribute->value());
    }
  }
  const auto unfoldable = sourcesOfFreshResults(graph, std::move(variable));
  for (const auto& [node, value] : fixed) {
    if (unfoldable.contains(node)) continue;
    const WithInsertPoint guard(node);
    if (const auto constant = torch::jit::tryInsertConstant(*graph, value)) {
      node->output()->replaceAllUsesWith(*constant);
    }
  }
}

// The attributes of `part` that are kept, in new classes that have no methods.
Module keepOnly(const Submodule& part, const Paths& kept) {
  Module result = emptyModuleLike(part.module);
  for (const auto& [name, value] : part.module.named_attributes(/*recurse=*/false)) {
    const std::string path = Attribute{part, name}.path();
    if (name == "training" || isWithin(kept, path)) {
      copyAttribute(part.module, result, name, value);
    } else if (value.isModule() && hasPathBelow(kept, path)) {
      copyAttribute(part.module, result, name, keepOnly({value.toModule(), path}, kept)._ivalue());
    }
  }
  return result;
}

}  // namespace

Module freezeAttributes(const Module& module, const std::vector<std::string>& preserved) {
  Paths kept = preservedPaths(module, preserved);
  Paths live = kept;
  for (const GraphPtr& graph : graphsOf(module)) declareAliases(graph);
  for (const Attribute& attribute : mutableAttributes(module)) live.insert(attribute.path());
  const Paths escaping = escapingModules(module);
  kept.insert(escaping.begin(), escaping.end());

  for (const GraphPtr& graph : graphsOf(module)) {
    foldAttributes(module, graph, live, escaping);
    simplify(graph);
    for (const Node* node : allNodes(graph)) {
      const auto attribute = findAttribute(module, node);
      if (attribute && !attribute->value().isModule()) kept.insert(attribute->path());
    }
  }

  Module frozen = keepOnly({module, ""}, kept);
  copyMethods(module, frozen);
  for (const GraphPtr& graph : graphsOf(frozen)) {
    for (Node* node : allNodes(graph)) {
      if (node->kind() != prim::GetAttr) continue;
      if (const auto part = findSubmodule(frozen, node->output()))
        node->output()->setType(part->module.type());
    }
  }
  return frozen;
}

}  // namespace jitquant::passes
