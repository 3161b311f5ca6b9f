// A pass's test parses IR text, runs the pass, matches the IR and compares numerics.
#pragma once

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "passes/passes.h"

namespace jitquant::passes {

GraphPtr parse(const std::string& ir);

// A module in eval mode with these random float parameters and these TorchScript methods.
Module moduleWith(const std::vector<std::pair<std::string, std::vector<int64_t>>>& parameters,
                  const std::string& source = "");

// Parses IR whose first input is the module, and gives that input the module's type.
GraphPtr parse(const Module& module, const std::string& ir);

at::Tensor randn(at::IntArrayRef sizes);
at::Tensor run(const GraphPtr& graph, std::vector<IValue> inputs);

// The operators of a graph in order, without prim:: nodes: "conv2d relu jitquant::quantize".
std::string ops(const GraphPtr& graph);
std::vector<Node*> nodesOf(const GraphPtr& graph, const std::string& op);
inline GraphPtr forwardOf(const Module& module) { return module.get_method("forward").graph(); }

testing::AssertionResult areClose(const at::Tensor& got, const at::Tensor& want, double tolerance = 1e-4);

// Observers that note nothing, for every path but "skipped".
ObserverFactory idleObservers();

// Static int8 everywhere: activations in steps of 1/16 about 128, and weights in steps of 1/32.
Chooser fixedScales();

}  // namespace jitquant::passes
