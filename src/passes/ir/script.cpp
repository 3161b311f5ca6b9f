#include "passes/ir/script.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/inliner.h>

namespace jitquant::passes {

Script::Script(const std::string& source) : functions_(source) {
  for (torch::jit::Function* function : functions_.get_functions())
    torch::jit::Inline(*toGraphFunction(*function).graph());
}

std::vector<Value*> Script::insert(Graph& graph, const std::string& function,
                                   const std::vector<NamedValue>& arguments) const {
  const auto inputs = c10::fmap(arguments, [&](const NamedValue& argument) { return argument.value(graph); });
  Graph& body = *toGraphFunction(functions_.get_function(function)).graph();
  Value* result = torch::jit::insertGraph(graph, body, inputs).front();
  if (result->type()->kind() != c10::TypeKind::TupleType) return {result};
  return torch::jit::createTupleUnpack(result).vec();
}

}  // namespace jitquant::passes
