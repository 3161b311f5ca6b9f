#include "passes/layers/weights.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

std::vector<Matrix> cellMatrices(Node* node) {
  std::vector<Matrix> matrices;
  for (const auto& [weightName, biasName] : kCellWeights) {
    const auto weight = tensorArgument(node, weightName), bias = tensorArgument(node, biasName);
    if (!weight || !(bias || isOmitted(node, biasName))) return {};
    matrices.push_back({*weight, bias});
  }
  return matrices;
}

std::vector<Matrix> sequenceMatrices(Node* node) {
  std::vector<Matrix> matrices;
  bool followsBias = false;
  for (const at::Tensor& tensor : recurrentParameters(node)) {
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

const char* layerObstacle(Node* layer) {
  const auto weight = tensorArgument(layer, "weight");
  if (!weight) return "its weight is not a constant";
  const auto isConstant = [](const Value* input) { return input->node()->kind() == prim::Constant; };
  if (!std::ranges::all_of(layer->inputs().slice(1), isConstant))
    return "its bias or geometry is not a constant";
  if (weight->scalar_type() != at::kFloat || weight->layout() != at::kStrided) {
    return "its weight is not a dense float32 tensor";
  }
  if (weight->dim() < 2 || weight->numel() == 0) return "its weight is a vector or is empty";
  const auto bias = tensorArgument(layer, "bias");
  if (bias && (bias->dim() != 1 || bias->scalar_type() != at::kFloat))
    return "its bias is not a float32 vector";
  return nullptr;
}

const char* recurrentObstacle(Node* node) {
  if (!findRecord(node)->isCell && numberArgument(node, "train") != 0.0 &&
      numberArgument(node, "dropout") != 0.0)
    return "it may apply dropout";
  const std::vector<Matrix> matrices = matricesOf(node);
  if (matrices.empty()) return "its weights are not constants";
  const auto isFloat = [](const Matrix& matrix) {
    return isFloatMatrix(matrix.weight) && (!matrix.bias || matrix.bias->scalar_type() == at::kFloat);
  };
  return std::ranges::all_of(matrices, isFloat) ? nullptr : "its weights are not dense float32 tensors";
}

const char* lookupObstacle(Node* node) {
  const auto table = tensorArgument(node, "weight");
  if (!table) return "its weight is not a constant";
  if (!isFloatMatrix(*table)) return "its weight is not a dense float32 matrix";
  return std::ranges::any_of(node->outputs().slice(1), &Value::hasUses)
             ? "the model reads its results for training"
             : nullptr;
}

}  // namespace

const char* obstacle(Node* node) {
  if (!node->hasAttribute(key::layerObserver())) return "its qconfig is None";
  if (hasRole(node, Role::Recurrent)) return recurrentObstacle(node);
  return hasRole(node, Role::Lookup) ? lookupObstacle(node) : layerObstacle(node);
}

std::vector<Matrix> matricesOf(Node* node) {
  if (hasRole(node, Role::Recurrent))
    return findRecord(node)->isCell ? cellMatrices(node) : sequenceMatrices(node);
  return {{tensorArgument(node, "weight").value_or(at::Tensor()),
           hasArgument(node, "bias") ? tensorArgument(node, "bias") : std::nullopt}};
}

std::vector<at::Tensor> recurrentParameters(Node* node) {
  const Value* list = argument(node, "params");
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

}  // namespace jitquant::passes
