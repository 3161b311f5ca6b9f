#include "passes/ir/copy_without.h"

namespace jitquant::passes {

Module copyWithout(const Module& module, const std::set<std::string>& attributes) {
  Module lesser = emptyModuleLike(module);
  for (const auto& attribute : module.named_attributes(/*recurse=*/false)) {
    if (!attributes.contains(attribute.name)) copyAttribute(module, lesser, attribute.name, attribute.value);
  }
  copyMethods(module, lesser);
  return privateCopy(lesser);
}

}  // namespace jitquant::passes
