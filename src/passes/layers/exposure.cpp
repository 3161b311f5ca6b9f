#include "passes/layers/exposure.h"

#include <algorithm>
#include <set>

#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// Its result has about the same size whatever that of its input.
bool setsOwnScale(const Node* node) {
  static const std::set<Symbol> kOps{aten::layer_norm, aten::group_norm, aten::instance_norm,
                                     aten::rms_norm,   aten::softmax,    aten::log_softmax};
  return kOps.contains(node->kind()) || layerKindOf(node->kind()) == LayerKind::Table;
}

// Its operands come through side by side.
bool joinsOperands(const Node* node) { return node->kind().is_prim() || node->kind() == aten::append; }

class ExposureFinder {
 public:
  explicit ExposureFinder(const GraphPtr& graph) {
    for (const Value* input : graph->inputs().slice(1)) raise(input, Exposure::Direct);
    visit(graph->block());
  }

  Exposures take() && { return std::move(exposures_); }

 private:
  void raise(const Value* value, Exposure exposure) {
    if (!mayHoldTensors(value->type())) return;
    Exposure& known = exposures_.try_emplace(value, exposure).first->second;
    known = std::max(known, exposure);
  }

  // Pairs the last values of both lists, since those of a loop start with its counter or condition.
  void carry(at::ArrayRef<Value*> sources, at::ArrayRef<Value*> targets) {
    for (size_t i = 1; i <= std::min(sources.size(), targets.size()); ++i) {
      const auto source = exposures_.find(sources[sources.size() - i]);
      if (source != exposures_.end()) raise(targets[targets.size() - i], source->second);
    }
  }

  std::optional<Exposure> ofResults(Node* node) const {
    std::set<Exposure> given;
    for (const Value* input : node->inputs()) {
      if (const auto found = exposures_.find(input); found != exposures_.end()) given.insert(found->second);
    }
    if (given.empty()) return std::nullopt;
    if (setsOwnScale(node)) return Exposure::Shielded;
    const Exposure most = *given.rbegin();
    if (layerKindOf(node->kind())) return std::min(most, Exposure::Indirect);
    if (given.size() == 1 || joinsOperands(node)) return most;
    // An input that meets computed values in anything but a sum is taken for a mask or a position.
    const bool isSum = functionalForm(node->kind()) == aten::add || functionalForm(node->kind()) == aten::sub;
    return isSum || given.contains(Exposure::Indirect) ? Exposure::Indirect : Exposure::Shielded;
  }

  void visit(Block* block) {
    for (Node* node : block->nodes()) {
      for (Block* inner : node->blocks()) {
        carry(node->inputs(), inner->inputs());
        visit(inner);
        carry(inner->outputs(), node->outputs());
      }
      const auto exposure = node->blocks().empty() ? ofResults(node) : std::nullopt;
      if (!exposure) continue;
      for (const Value* result : node->outputs()) raise(result, *exposure);
      if (!node->inputs().empty() && writesTo({node, 0})) raise(node->input(0), *exposure);
    }
  }

  Exposures exposures_;
};

}  // namespace

bool mayHoldTensors(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ||
         std::ranges::any_of(type->containedTypes(), mayHoldTensors);
}

Exposures findExposures(const GraphPtr& graph) { return ExposureFinder(graph).take(); }

}  // namespace jitquant::passes
