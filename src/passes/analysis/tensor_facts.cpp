#include "passes/analysis/tensor_facts.h"

#include <algorithm>

#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"
#include "passes/analysis/written_tensors.h"

namespace jitquant::passes {
namespace {

bool isAmong(const Node* node, std::initializer_list<Symbol> kinds) {
  return std::ranges::count(kinds, node->kind()) > 0;
}

// The tensor that a prim::ListUnpack takes the pieces of, if they have its rank. Otherwise null.
Value* splitTensor(Node* node) {
  if (node->kind() != prim::ListUnpack || node->input()->uses().size() != 1) return nullptr;
  Node* split = node->input()->node();
  const OpRecord* record = findRecord(split);
  return record != nullptr && record->splits && record->layout == Layout::Preserved ? split->input(0)
                                                                                    : nullptr;
}

bool hasQuantizedWeight(Node* layer) {
  const Node* widen = layer->input(1)->node();
  if (is(widen, "jitquant::dequantize_per_channel")) return true;
  return widen->kind() == aten::to && constantTensor(widen->input(0)) && schemeOf(layer) != Scheme::Float;
}

std::optional<int64_t> plus(std::optional<int64_t> rank, int64_t change) {
  return rank ? std::optional(*rank + change) : std::nullopt;
}

}  // namespace

Facts::Facts(const GraphPtr& graph) {
  const auto written = writtenTensors(graph);
  const auto visit = [&](const auto& self, Block* block) -> void {
    for (Node* node : block->nodes()) {
      for (Block* inner : node->blocks()) self(self, inner);
      const Source source = sourceOfResult(node);
      for (Value* output : node->outputs()) facts_[output].source = source;
      if (node->kind() == prim::If) {
        visitBranches(node);
      } else if (const Value* whole = splitTensor(node)) {
        for (Value* output : node->outputs()) facts_[output] = (*this)[whole];
      } else if (node->outputs().size() == 1 && isTensor(node->output())) {
        facts_[node->output()] = {rankOfResult(node), givesFloat32(node), source};
      }
      // An in-place op can change a rank.
      for (Value* output : node->outputs()) {
        if (written.contains(output)) facts_[output].rank.reset();
      }
    }
  };
  visit(visit, graph->block());
}

TensorFacts Facts::operator[](const Value* value) const {
  const auto entry = facts_.find(value);
  return entry == facts_.end() ? TensorFacts{} : entry->second;
}

void Facts::visitBranches(Node* node) {
  for (Value* output : node->outputs()) {
    const auto of = [&](size_t branch) {
      return (*this)[node->blocks()[branch]->outputs()[output->offset()]];
    };
    const TensorFacts a = of(0), b = of(1);
    facts_[output] = {a.rank == b.rank ? a.rank : std::nullopt, a.isFloat32 && b.isFloat32,
                      std::max(a.source, b.source)};
  }
}

std::optional<int64_t> Facts::rankOfResult(Node* node) const {
  if (node->kind() == prim::Constant) {
    const auto tensor = constantTensor(node->output());
    return tensor ? std::optional(tensor->dim()) : std::nullopt;
  }
  if (node->kind() == aten::arange) return 1;
  if (node->inputs().empty()) return std::nullopt;
  const auto first = (*this)[node->input(0)].rank;
  if (isAmong(node, {aten::view, aten::reshape, aten::expand, aten::permute}))
    return listLength(node->input(1));
  if (isAmong(node, {aten::contiguous, aten::layer_norm, aten::mT, aten::slice, aten::to, aten::transpose}))
    return first;
  if (node->kind() == aten::unsqueeze) return plus(first, 1);
  if (node->kind() == aten::select) return plus(first, -1);
  if (node->kind() == aten::embedding) return plus((*this)[node->input(1)].rank, 1);
  if (node->kind() == aten::linear)
    return hasQuantizedWeight(node) || (*this)[node->input(1)].rank == 2 ? first : std::nullopt;
  if (node->kind() == aten::scaled_dot_product_attention) {
    const bool agree = (*this)[node->input(1)].rank == first && (*this)[node->input(2)].rank == first;
    return agree ? first : std::nullopt;
  }
  return isElementwise(node->kind()) ? broadcastRank(node) : std::nullopt;
}

std::optional<int64_t> Facts::broadcastRank(Node* node) const {
  int64_t greatest = 0;
  for (const Value* input : node->inputs()) {
    if (input->type()->kind() == c10::TypeKind::OptionalType) return std::nullopt;
    if (!isTensor(input)) continue;
    const auto rank = (*this)[input].rank;
    if (!rank) return std::nullopt;
    greatest = std::max(greatest, *rank);
  }
  return greatest;
}

bool Facts::givesFloat32(Node* node) const {
  if (node->kind() == prim::Constant) {
    const auto tensor = constantTensor(node->output());
    return tensor && tensor->scalar_type() == at::kFloat;
  }
  const OpRecord* record = findRecord(node);
  if (record == nullptr) return false;
  if (record->role == Role::Layer) return hasQuantizedWeight(node) || (*this)[node->input(1)].isFloat32;
  if (!(*this)[node->input(0)].isFloat32) return false;
  if (record->layout != Layout::Elementwise) return true;
  // A number does not widen a tensor that has dimensions.
  const bool hasDimensions = (*this)[node->input(0)].rank > 0 || hasRole(node->input(0)->node(), Role::Layer);
  return std::ranges::all_of(node->inputs().slice(1), [&](const Value* input) {
    return isTensor(input) ? (*this)[input].isFloat32 || (hasDimensions && constantScalar(input))
                           : input->type()->kind() != c10::TypeKind::OptionalType;
  });
}

Source Facts::sourceOfResult(Node* node) const {
  if (hasWeights(node)) {
    if (!isQuantizedLayer(node)) return Source::Float;
    return schemeOf(node) == Scheme::Fp16 || schemeOf(node) == Scheme::Fp16Static ? Source::Fp16
                                                                                  : Source::Int8;
  }
  Source source = Source::Float;
  if (hasRole(node, Role::Query)) return source;
  for (const Value* input : node->inputs()) source = std::max(source, (*this)[input].source);
  return source;
}

}  // namespace jitquant::passes
