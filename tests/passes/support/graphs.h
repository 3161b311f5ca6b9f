// A pass's test builds a small graph, runs the pass, matches the IR and compares numerics.
#pragma once

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "passes/ir/annotations.h"
#include "passes/ir/calls.h"
#include "passes/ir/modules.h"
#include "passes/ir/operators.h"

namespace jitquant::passes {

// Each test starts from the same seed.
at::Tensor randn(at::IntArrayRef sizes);

GraphPtr parse(const std::string& ir);

// Parses IR whose first input is the module, and gives that input the module's type.
GraphPtr parse(const Module& module, const std::string& ir);

// A module in eval mode with these random float parameters and these TorchScript methods.
Module moduleWith(const std::vector<std::pair<std::string, std::vector<int64_t>>>& parameters,
                  const std::string& source = "");

// The source of a forward(x) with this body.
std::string forwardWith(const std::string& body);
inline GraphPtr forwardOf(const Module& module) { return module.get_method("forward").graph(); }

// These run a copy of the graph, so it can still be rewritten.
at::Tensor run(const GraphPtr& graph, std::vector<IValue> inputs);
at::Tensor run(const Module& module, const at::Tensor& x);

// The operators of a graph in order, without prim:: nodes and refuse_gradients:
// "conv2d relu jitquant::quantize".
std::string ops(const GraphPtr& graph);
// The same with "Q" for the namespace, and without the ops that only restore weights or track orders.
std::string mainOps(const GraphPtr& graph);

std::vector<Node*> nodesOf(const GraphPtr& graph, const std::string& op);
inline Node* firstOf(const GraphPtr& graph, const std::string& op) { return nodesOf(graph, op).at(0); }
inline size_t count(const GraphPtr& graph, const std::string& op) { return nodesOf(graph, op).size(); }

// The value that IR text calls `%name`.
Value* named(const GraphPtr& graph, const std::string& name);
// The names of the tensors that pass the test, in execution order.
std::string tensorsWhere(const GraphPtr& graph, const std::function<bool(Value*)>& test);
// Joins with spaces.
std::string spaced(const std::vector<std::string>& words);

testing::AssertionResult areClose(const at::Tensor& got, const at::Tensor& want, double tolerance = 1e-4);
// Close, and with the same strides.
testing::AssertionResult areAlike(const at::Tensor& got, const at::Tensor& want, double tolerance = 1e-4);
// Whether the call raises an error whose message holds `cause`.
testing::AssertionResult fails(const std::string& cause, const std::function<void()>& call);

}  // namespace jitquant::passes
