#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>

#include "passes/records/op_table.h"
#include "passes/passes.h"
#include "passes/layers/weighted_ops.h"

namespace jitquant::passes {
namespace {

// A cell's inputs are (input, hx, w_ih, w_hh, b_ih, b_hh).
constexpr size_t kCellWeights = 2, kCellBiases = 4;

bool isCell(Node* node) { return findRecord(node)->isCell; }
bool isPacked(Node* node) { return node->schema().overload_name() == "data"; }
size_t paramsInput(Node* node) { return isPacked(node) ? 3 : 2; }
std::optional<double> option(Node* node, const char* name) { return constantNumber(node->namedInput(name)); }

// For each layer and direction: w_ih, w_hh, any b_ih and b_hh, and any w_hr. Empty unless all are constants.
std::vector<at::Tensor> parametersOf(Node* node) {
  const Value* list = node->input(paramsInput(node));
  if (!listLength(list)) return {};
  if (const auto constant = torch::jit::toIValue(list)) return constant->toTensorVector();
  std::vector<at::Tensor> tensors;
  for (const Value* element : list->node()->inputs()) {
    const auto tensor = constantTensor(element);
    if (!tensor) return {};
    tensors.push_back(*tensor);
  }
  return tensors;
}

std::vector<Matrix> cellMatrices(Node* node) {
  std::vector<Matrix> matrices;
  for (size_t i = 0; i < 2; ++i) {
    const auto weight = constantTensor(node->input(kCellWeights + i)),
               bias = constantTensor(node->input(kCellBiases + i));
    if (!weight || !(bias || node->input(kCellBiases + i)->mustBeNone())) return {};
    matrices.push_back({*weight, bias});
  }
  return matrices;
}

std::vector<Matrix> sequenceMatrices(Node* node) {
  std::vector<Matrix> matrices;
  bool followsBias = false;
  for (const at::Tensor& tensor : parametersOf(node)) {
    const bool isBias = tensor.dim() == 1;
    if (isBias && matrices.size() < 2) return {};
    if (isBias) {
      matrices[matrices.size() - (followsBias ? 1 : 2)].bias = tensor;
    } else {
      matrices.push_back({tensor, std::nullopt});
    }
    followsBias = isBias;
  }
  return matrices;
}

// Biases are not rounded, so they stay the constants that they were.
void replaceParameters(Node* node, const std::vector<Value*>& weights) {
  Graph& graph = *node->owningGraph();
  std::vector<Value*> parameters;
  auto weight = weights.begin();
  for (const at::Tensor& tensor : parametersOf(node))
    parameters.push_back(tensor.dim() == 1 ? graph.insertConstant(tensor) : *weight++);
  node->replaceInput(paramsInput(node), insertList(graph, parameters));
}

Value* insertPackedWeights(Node* node) {
  const auto parameters =
      isCell(node) ? node->inputs().slice(kCellWeights, 2) : node->input(paramsInput(node))->node()->inputs();
  std::vector<Value*> packed;
  for (Value* parameter : parameters) {
    if (!constantTensor(parameter)) packed.push_back(packedSourceOf(parameter));
  }
  return insertList(*node->owningGraph(), packed);
}

std::vector<NamedValue> kernelArguments(Node* node) {
  Value *input = node->input(0), *state = node->namedInput("hx"), *weights = insertPackedWeights(node);
  if (isCell(node)) return {input, state, weights};
  Value *layers = node->namedInput("num_layers"), *bidirectional = node->namedInput("bidirectional");
  if (isPacked(node)) return {input, node->input(1), state, weights, layers, bidirectional, false};
  return {input, IValue(), state, weights, layers, bidirectional, node->namedInput("batch_first")};
}

}  // namespace

std::vector<Matrix> recurrentMatrices(Node* node) {
  return isCell(node) ? cellMatrices(node) : sequenceMatrices(node);
}

const char* recurrentObstacle(Node* node) {
  if (!isCell(node) && option(node, "train") != 0.0 && option(node, "dropout") != 0.0)
    return "it may apply dropout";
  const std::vector<Matrix> matrices = recurrentMatrices(node);
  if (matrices.empty()) return "its weights are not constants";
  const auto isFloat = [](const Matrix& matrix) {
    return isFloatMatrix(matrix.weight) && (!matrix.bias || matrix.bias->scalar_type() == at::kFloat);
  };
  return std::ranges::all_of(matrices, isFloat) ? nullptr : "its weights are not dense float32 tensors";
}

void quantizeRecurrent(Node* node, c10::ArrayRef<LayerChoice> choices) {
  setScheme(node, choices.front().scales ? Scheme::Dynamic : Scheme::Fp16);
  const WithInsertPoint guard(node);
  const auto weights = c10::fmap(
      choices, [&](const LayerChoice& choice) { return insertUnpackedLinear(*node->owningGraph(), choice); });
  if (!isCell(node)) return replaceParameters(node, weights);
  for (size_t i = 0; i < weights.size(); ++i) node->replaceInput(kCellWeights + i, weights[i]);
}

void fuseRecurrent(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!hasRole(node, Role::Recurrent) || schemeOf(node) == Scheme::Float) continue;
    const WithInsertPoint guard(node);
    const std::string op =
        std::string(findRecord(node)->kernel) + (schemeOf(node) == Scheme::Fp16 ? "_fp16" : "");
    node->replaceAllUsesWith(insertCall(*graph, op, kernelArguments(node)));
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
