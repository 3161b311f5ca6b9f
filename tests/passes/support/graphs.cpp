#include "passes/support/graphs.h"

#include <ATen/Context.h>
#include <ATen/ops/randn.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/irparser.h>

namespace jitquant::passes {
namespace {

class Seeder : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { at::manual_seed(0); }
};

[[maybe_unused]] const bool kIsSeeded =
    (testing::UnitTest::GetInstance()->listeners().Append(new Seeder), true);

}  // namespace

at::Tensor randn(at::IntArrayRef sizes) { return at::randn(sizes); }

GraphPtr parse(const std::string& ir) {
  auto graph = std::make_shared<Graph>();
  std::unordered_map<std::string, Value*> values;
  torch::jit::parseIR(ir, graph.get(), values);
  for (const auto& [name, value] : values) value->setDebugName(name);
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

std::string forwardWith(const std::string& body) {
  std::string source = "def forward(self, x):\n";
  std::istringstream lines(body);
  for (std::string line; std::getline(lines, line);) source += "  " + line + "\n";
  return source;
}

at::Tensor run(const GraphPtr& graph, std::vector<IValue> inputs) {
  graph->lint();
  return torch::jit::GraphFunction("run", graph->copy(), nullptr)(std::move(inputs)).toTensor();
}

at::Tensor run(const Module& module, const at::Tensor& x) {
  return run(forwardOf(module), {module._ivalue(), x.clone()});
}

std::string ops(const GraphPtr& graph) {
  std::string names;
  for (const Node* node : allNodes(graph)) {
    if (node->kind().is_prim() || node->kind() == jq::refuse_gradients) continue;
    if (!names.empty()) names += " ";
    names += node->kind().is_aten() ? node->kind().toUnqualString() : node->kind().toQualString();
  }
  return names;
}

std::string mainOps(const GraphPtr& graph) {
  std::istringstream words(ops(graph));
  std::string result;
  for (std::string word; words >> word;) {
    if (word.ends_with("pack") || word.ends_with("per_channel") || word.find("order") != std::string::npos)
      continue;
    result += (result.empty() ? "" : " ") + (word.starts_with("jitquant::") ? "Q" + word.substr(10) : word);
  }
  return result;
}

std::vector<Node*> nodesOf(const GraphPtr& graph, const std::string& op) {
  std::vector<Node*> nodes = allNodes(graph);
  std::erase_if(nodes, [&](const Node* node) { return node->kind().toQualString() != op; });
  return nodes;
}

namespace {

std::vector<Value*> allValues(const GraphPtr& graph) {
  std::vector<Value*> values = graph->inputs().vec();
  for (Node* node : allNodes(graph))
    values.insert(values.end(), node->outputs().begin(), node->outputs().end());
  return values;
}

}  // namespace

Value* named(const GraphPtr& graph, const std::string& name) {
  for (Value* value : allValues(graph)) {
    if (value->debugName() == name) return value;
  }
  throw std::invalid_argument("the graph has no %" + name);
}

std::string tensorsWhere(const GraphPtr& graph, const std::function<bool(Value*)>& test) {
  std::vector<std::string> names;
  for (Value* value : allValues(graph)) {
    if (isTensor(value) && test(value)) names.push_back(value->debugName());
  }
  return spaced(names);
}

std::string spaced(const std::vector<std::string>& words) { return c10::Join(" ", words); }

testing::AssertionResult areClose(const at::Tensor& got, const at::Tensor& want, double tolerance) {
  if (got.sizes() != want.sizes())
    return testing::AssertionFailure() << got.sizes() << " is not " << want.sizes();
  const double difference = got.sub(want).abs().max().item<double>();
  return testing::AssertionResult(difference <= tolerance) << "they differ by " << difference;
}

testing::AssertionResult areAlike(const at::Tensor& got, const at::Tensor& want, double tolerance) {
  if (got.strides() == want.strides()) return areClose(got, want, tolerance);
  return testing::AssertionFailure() << "strides " << got.strides() << " are not " << want.strides();
}

testing::AssertionResult fails(const std::string& cause, const std::function<void()>& call) {
  try {
    call();
  } catch (const std::exception& error) {
    return testing::AssertionResult(std::string(error.what()).find(cause) != std::string::npos)
           << error.what();
  }
  return testing::AssertionFailure() << "it did not throw";
}

}  // namespace jitquant::passes
