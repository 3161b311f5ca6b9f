#include <algorithm>

#include "passes/analysis/shared_uses.h"
#include "passes/analysis/stored_values.h"
#include "passes/ir/attribute_names.h"
#include "passes/layers/weights.h"
#include "passes/records/op_table.h"
#include "passes/training/passes.h"

namespace jitquant::passes {
namespace {

// Whether they stand in opposite branches of one `if`.
bool areAlternatives(Node* first, Node* second) {
  for (Block* a = first->owningBlock(); a->owningNode() != nullptr; a = a->owningNode()->owningBlock()) {
    for (Block* b = second->owningBlock(); b->owningNode() != nullptr; b = b->owningNode()->owningBlock()) {
      if (a->owningNode() == b->owningNode()) return a != b;
    }
  }
  return false;
}

class GraphQuantizer {
 public:
  GraphQuantizer(const Module& module, const GraphPtr& graph, const QuantizerFactory& factory)
      : holder_(module.attr(kObservers).toModule()),
        graph_(graph),
        factory_(factory),
        stored_(module, graph),
        written_(writtenTensors(graph)),
        uses_(graph) {}

  void run(const Placements& placements) {
    const auto placed = placementsByNode(placements.bySite);
    for (Node* node : allNodes(graph_)) {
      const auto entry = placed.find(node);
      if (entry == placed.end()) continue;
      const Placement& placement = *entry->second;
      // Dropout or a branch on a flag can keep an op in place that is functional in the frozen model.
      const bool isInPlace = node->kind() != placement.op && functionalForm(node->kind()) == placement.op;
      if (!isInPlace && (node->kind() != placement.op || findRecord(node) == nullptr)) continue;
      Node* reader = node->kind() == aten::cat ? node->input(0)->node() : node;
      for (const auto& operand : placement.operands) {
        // A write must reach the tensor itself, and not a rounded copy.
        if (!isInPlace || operand.offset != 0) roundOperand({reader, operand.offset}, operand);
      }
      if (const auto& name = placement.layer)
        roundLayer(node, *name, placement, placements.layers.at(*name).settings);
    }
  }

 private:
  // A module may be called on both sides of `if self.training`. Its ops then share their quantizers.
  std::unordered_map<Node*, const Placement*> placementsByNode(
      const std::map<int64_t, Placement>& placements) {
    std::vector<Node*> ops = allNodes(graph_);
    std::erase_if(ops, [](const Node* node) { return !node->hasAttribute(key::site()); });
    std::unordered_map<Node*, const Placement*> placed;
    for (Node* node : ops) {
      const auto entry = placements.find(node->i(key::site()));
      if (entry == placements.end() || (!entry->second.layer && entry->second.operands.empty())) continue;
      placed[node] = &entry->second;
      for (Node* copy : copiesOf(node, ops)) {
        if (!placements.contains(copy->i(key::site()))) placed.emplace(copy, &entry->second);
      }
    }
    return placed;
  }

  // The copies of an op that take its turn in other branches.
  std::vector<Node*> copiesOf(Node* node, const std::vector<Node*>& ops) {
    const std::vector<Node*> copies = c10::filter(ops, [&](Node* other) { return areCopies(node, other); });
    const auto turn = [&](Node* copy) {
      return std::count_if(copies.begin(), std::ranges::find(copies, copy),
                           [&](Node* earlier) { return !areAlternatives(earlier, copy); });
    };
    return c10::filter(copies,
                       [&](Node* copy) { return areAlternatives(node, copy) && turn(copy) == turn(node); });
  }

  // The same code of the same module, inlined twice.
  bool areCopies(Node* a, Node* b) {
    if (a->kind() != b->kind() || a->sourceRange() != b->sourceRange() || pathOf(a) != pathOf(b))
      return false;
    // One helper function may serve several of a module's weights. Computed ones cannot be compared.
    if (!hasRole(a, Role::Layer) || argument(a, "weight")->node()->kind() != prim::GetAttr) return true;
    const auto first = stored_.tensor(argument(a, "weight")), second = stored_.tensor(argument(b, "weight"));
    return first && second && identityOf(first) == identityOf(second);
  }

  // Of a value that comes from a gate or a tanh, and has at most been moved about since.
  std::optional<Interval> boundsOfValue(Value* value) const {
    for (; !written_.contains(value); value = value->node()->input(0)) {
      const OpRecord* record = findRecord(value->node());
      if (record == nullptr) break;
      if (record->range) return record->range;
      if (record->role != Role::PassThrough) break;
    }
    return std::nullopt;
  }

  void roundOperand(const Use& use, const Placement::Operand& operand) {
    const auto bounds = boundsOfValue(use.user->input(use.offset));
    // Uses that share an observer in eval mode may differ in training, if one of them follows dropout.
    const std::string name = operand.name + (bounds ? "_fixed" : "");
    if (!holder_.hasattr(name))
      holder_.register_module(name, factory_.activation(operand.path, operand.settings, bounds));
    uses_.route(use, name, [&](Value* value) { return call(name, "forward", {value}); });
  }

  void roundLayer(Node* layer, const std::string& name, const Placement& placement,
                  const Settings& settings) {
    const OpRecord& record = *findRecord(layer);
    if (!holder_.hasattr(name)) {
      holder_.register_module(
          name, factory_.layer(describeLayer(layer, settings), record.channelAxis, placement.weight));
    }
    const WithInsertPoint guard(layer);
    const auto route = [&](size_t offset, const char* method, std::vector<Value*> arguments = {}) {
      arguments.insert(arguments.begin(), layer->input(offset));
      layer->replaceInput(offset, call(name, method, arguments));
    };
    route(dataInput(layer), "forward");
    if (!placement.weight) return;
    const auto offsetOf = [&](const char* weight) { return argumentUse(layer, weight).offset; };
    if (record.isCell) {
      for (const auto& [weight, bias] : kCellWeights) route(offsetOf(weight), "round_weight");
    } else if (record.role == Role::Recurrent) {
      route(offsetOf("params"), "round_weights");
    } else if (Node* norm = placement.foldsNorm ? normAfter(layer) : nullptr) {
      Value* variance =
          graph_->insertUncheckedCast(hoisted(argument(norm, "running_var")), c10::TensorType::get());
      route(offsetOf("weight"), "round_folded",
            {variance, hoisted(argument(norm, "eps")), hoisted(argument(norm, "weight"))});
    } else {
      route(offsetOf("weight"), "round_weight");
    }
  }

  // The one batch norm that reads the layer's result, if its gains can be known before the layer runs.
  Node* normAfter(Node* layer) {
    std::vector<Node*> norms;
    for (const Use& use : layer->output()->uses()) {
      if (use.user->kind() == aten::batch_norm) norms.push_back(use.user);
    }
    if (norms.size() != 1) return nullptr;
    Node* norm = norms.front();
    const bool isKnown = stored_.tensor(argument(norm, "running_var")) &&
                         stored_.contains(argument(norm, "eps")) &&
                         stored_.contains(argument(norm, "weight"));
    return isKnown ? norm : nullptr;
  }

  // Computes a stored value again, at the insertion point.
  Value* hoisted(Value* value) {
    if (value == graph_->inputs().front()) return value;
    Node* copy = graph_->createClone(value->node(), [&](Value* input) { return hoisted(input); });
    return graph_->insertNode(copy)->output(value->offset());
  }

  // The result has the type of the first argument.
  Value* call(const std::string& name, const std::string& method, const std::vector<Value*>& arguments) {
    Value* quantizer =
        graph_->insertGetAttr(graph_->insertGetAttr(graph_->inputs().front(), kObservers), name);
    Node* node = graph_->create(prim::CallMethod, {quantizer})->s_(c10::attr::name, method);
    for (Value* argument : arguments) node->addInput(argument);
    return graph_->insertNode(node)->output()->setType(c10::unshapedType(arguments.front()->type()));
  }

  Module holder_;
  GraphPtr graph_;
  const QuantizerFactory& factory_;
  StoredValues stored_;
  std::unordered_set<const Value*> written_;
  SharedUses<std::string> uses_;
};

}  // namespace

void insertFakeQuantizers(Module& module, const Placements& placements, const QuantizerFactory& factory) {
  Module holder("jitquant.FakeQuantizers");
  holder.register_attribute("training", c10::BoolType::get(), false);
  module.register_module(kObservers, holder);
  for (const GraphPtr& graph : graphsOf(module)) GraphQuantizer(module, graph, factory).run(placements);
  holder.train(module.is_training());
}

}  // namespace jitquant::passes
