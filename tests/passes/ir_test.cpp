#include "passes/ir_test.h"

#include <ATen/ops/randn.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/irparser.h>

namespace jitquant::passes {

GraphPtr parse(const std::string& ir) {
  auto graph = std::make_shared<Graph>();
  torch::jit::parseIR(ir, graph.get());
  return graph;
}

Module moduleWith(const std::vector<std::pair<std::string, std::vector<int64_t>>>& parameters,
                  const std::string& source) {
  Module module("Test");
  module.register_attribute("training", c10::BoolType::get(), false);
  for (const auto& [name, sizes] : parameters) module.register_parameter(name, randn(sizes).mul(0.3), false);
  if (!source.empty()) module.define(source + "\n");
  return module;
}

GraphPtr parse(const Module& module, const std::string& ir) {
  GraphPtr graph = parse(ir);
  graph->inputs().front()->setType(module.type());
  return graph;
}

at::Tensor randn(at::IntArrayRef sizes) { return at::randn(sizes); }

at::Tensor run(const GraphPtr& graph, std::vector<IValue> inputs) {
  graph->lint();
  return torch::jit::GraphFunction("run", graph->copy(), nullptr)(std::move(inputs)).toTensor();
}

std::string ops(const GraphPtr& graph) {
  std::string names;
  for (const Node* node : allNodes(graph)) {
    if (node->kind().is_prim()) continue;
    if (!names.empty()) names += " ";
    names += node->kind().is_aten() ? node->kind().toUnqualString() : node->kind().toQualString();
  }
  return names;
}

std::vector<Node*> nodesOf(const GraphPtr& graph, const std::string& op) {
  std::vector<Node*> nodes = allNodes(graph);
  std::erase_if(nodes, [&](const Node* node) { return !is(node, op); });
  return nodes;
}

testing::AssertionResult areClose(const at::Tensor& got, const at::Tensor& want, double tolerance) {
  if (got.sizes() != want.sizes())
    return testing::AssertionFailure() << got.sizes() << " is not " << want.sizes();
  const double difference = got.sub(want).abs().max().item<double>();
  return testing::AssertionResult(difference <= tolerance) << "they differ by " << difference;
}

ObserverFactory idleObservers() {
  const auto observer = [] {
    return moduleWith({},
                      "def forward(self, x):\n  return x\n"
                      "def begin(self):\n  pass\n"
                      "def commit(self):\n  pass\n");
  };
  return {
      [=](const std::string& path, const std::string&, const Window&) {
        return path == "skipped" ? std::nullopt : std::optional(observer());
      },
      [](const std::string& path) { return path == "skipped" ? std::nullopt : std::optional<int64_t>(0); },
      [=](const std::string&) { return observer(); }};
}

Chooser fixedScales() {
  const auto choose = [](const Layer& layer) {
    const int64_t channels = layer.weight.size(layer.channelAxis);
    LayerChoice choice;
    choice.scheme = Scheme::Static;
    choice.weight = layer.weight.mul(32).round().clamp(-127, 127).to(at::kChar);
    choice.scales = layer.weight.new_full({channels}, 1.0 / 32);
    choice.zeroPoints = layer.weight.new_zeros({channels}, at::kInt);
    choice.bias = layer.bias;
    return choice;
  };
  return {[](const Module&) { return QParams{1.0 / 16, 128}; },
          [=](const std::vector<Layer>& layers) { return c10::fmap(layers, choose); }};
}

}  // namespace jitquant::passes
