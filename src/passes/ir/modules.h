// Modules as the passes need them: private copies, their graphs, and the attributes that graphs name.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include "passes/ir/graphs.h"

namespace jitquant::passes {

using torch::jit::Module;

// A module with no attributes or methods, whose class is new but named as that of `like`.
Module emptyModuleLike(const Module& like);

// Gives `target` the attribute of `source` with this name and kind, holding `value`.
void copyAttribute(const Module& source, Module& target, const std::string& name, const IValue& value);

// Gives `target` copies of the methods and hooks of `source`. None has run, so they may be rewritten.
void copyMethods(const Module& source, Module& target);

// A deep copy with a class of its own, since graphs belong to the class and not to the instance.
// Submodules keep their classes: passes inline them and never edit them. No tensor requires grad.
Module privateCopy(const Module& module);

// The methods and hooks of a module made by one of the functions above.
std::vector<torch::jit::GraphFunction*> functionsOf(const Module& module);
std::vector<GraphPtr> graphsOf(const Module& module);
// In execution order, method by method.
std::vector<Node*> allNodes(const Module& module);

// "a.b" for "a.b.c", and "" for "a".
std::string parentPath(const std::string& path);

struct Submodule {
  Module module;
  std::string path;
};

struct Attribute {
  Submodule owner;
  std::string name;

  IValue value() const { return owner.module.attr(name); }
  std::string path() const { return owner.path.empty() ? name : owner.path + "." + name; }
};

// The submodule that `value` holds, if a chain of prim::GetAttr leads to it from `self`.
std::optional<Submodule> findSubmodule(const Module& root, const Value* value);

// The attribute that a prim::GetAttr or prim::SetAttr node names, if a submodule owns it.
std::optional<Attribute> findAttribute(const Module& root, const Node* node);

// The attribute or method at a dotted path.
std::optional<Attribute> findAttribute(const Module& root, const std::string& path);

}  // namespace jitquant::passes
