#include "passes/analysis/mutable_attributes.h"
#include "passes/ir/attribute_names.h"
#include "passes/ir/deep_copy.h"
#include "passes/observe/passes.h"

namespace jitquant::passes {

void saveInitialState(Module& module) {
  Module state("jitquant.InitialState");
  for (const Attribute& attribute : mutableAttributes(module)) {
    state.register_attribute(attribute.path(), attribute.owner.module.type()->getAttribute(attribute.name),
                             attribute.value());
  }
  module.register_module(kInitialState, deepCopy(state._ivalue()).toModule());
}

void restoreInitialState(const Module& module) {
  for (const auto& [path, value] : module.attr(kInitialState).toModule().named_attributes()) {
    if (auto attribute = findAttribute(module, path)) attribute->owner.module.setattr(attribute->name, value);
  }
}

}  // namespace jitquant::passes
