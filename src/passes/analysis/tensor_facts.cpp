#include "passes/analysis/tensor_facts.h"

#include <algorithm>

#include "passes/analysis/writes.h"
#include "passes/ir/annotations.h"
#include "passes/records/op_conditions.h"
#include "passes/records/op_table.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {
namespace {

// The tensor that a prim::ListUnpack takes the pieces of, if they have its rank. Otherwise null.
Value* splitTensor(Node* node) {
  if (node->kind() != prim::ListUnpack || node->input()->uses().size() != 1) return nullptr;
  Node* split = node->input()->node();
  const OpRecord* record = findRecord(split);
  return record != nullptr && record->splits && record->layout == Layout::Preserved ? split->input(0)
                                                                                    : nullptr;
}

std::optional<int64_t> plus(std::optional<int64_t> rank, int64_t change) {
  return rank ? std::optional(*rank + change) : std::nullopt;
}

}  // namespace

Facts::Facts(const GraphPtr& graph, StoredValues* stored) : stored_(stored) {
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

bool Facts::isFloat32At(const Value* value, const Node* where) const {
  return (*this)[value].isFloat32 || std::ranges::any_of(value->uses(), [&](const Use& use) {
           return use.offset == 0 && use.user != where && hasFloat32Weight(use.user) &&
                  where->isDominatedBy(use.user);
         });
}

bool Facts::hasFloat32Weight(Node* node) const {
  return layerKindOf(node->kind()) && hasRole(node, Role::Layer) &&
         (*this)[argument(node, "weight")].isFloat32;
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
  const auto rankOf = [&](const char* name) { return (*this)[argument(node, name)].rank; };
  const auto first = node->inputs().empty() ? std::nullopt : (*this)[node->input(0)].rank;
  switch (traitsOf(node).rank) {
    case RankRule::One:
      return 1;
    case RankRule::Same:
      return first;
    case RankRule::OneMore:
      return plus(first, 1);
    case RankRule::OneLess:
      return plus(first, -1);
    case RankRule::OfShape:
      return listLength(node->input(1));
    case RankRule::OfIndices:
      return plus(rankOf("indices"), 1);
    case RankRule::OfLinear:
      return rankOf("weight") == 2 ? first : std::nullopt;
    case RankRule::OfAttention:
      return rankOf("key") == first && rankOf("value") == first ? first : std::nullopt;
    case RankRule::Unknown:
      break;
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
  if (const auto known =
          stored_ != nullptr ? stored_->tensor(node->output()) : constantTensor(node->output()))
    return known->scalar_type() == at::kFloat;
  const OpTraits& traits = traitsOf(node);
  if (traits.givesFloat32) return !traits.isStaticLayer || isOmitted(node, "scale");
  const OpRecord* record = findRecord(node);
  if (record == nullptr) {
    const Symbol functional = functionalForm(node->kind());
    return functional != node->kind() && isElementwise(functional) && isFloat32At(node->input(0), node);
  }
  if (record->role == Role::Layer) return hasFloat32Weight(node);
  if (record->role == Role::Join)
    return std::ranges::all_of(node->input(0)->node()->inputs(),
                               [&](const Value* part) { return isFloat32At(part, node); });
  if (!isFloat32At(node->input(0), node)) return false;
  if (record->layout != Layout::Elementwise) return conditions::keepsDtype(node);
  // A number does not widen a tensor that has dimensions.
  const bool hasDimensions = (*this)[node->input(0)].rank > 0 || hasRole(node->input(0)->node(), Role::Layer);
  return std::ranges::all_of(node->inputs().slice(1), [&](const Value* input) {
    return isTensor(input) ? isFloat32At(input, node) || (hasDimensions && constantScalar(input))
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
