#pragma once

#include <torch/csrc/jit/api/compilation_unit.h>

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// TorchScript functions that a pass copies into graphs. Control flow reads better so than as IR.
class Script {
 public:
  explicit Script(const std::string& source);

  // Inserts a function's body at the graph's insertion point. A tuple that it returns is unpacked.
  std::vector<Value*> insert(Graph& graph, const std::string& function,
                             const std::vector<NamedValue>& arguments) const;

 private:
  torch::jit::CompilationUnit functions_;
};

}  // namespace jitquant::passes
