#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <map>

#include "passes/analysis/shared_uses.h"
#include "passes/analysis/stored_values.h"
#include "passes/ir/attribute_names.h"
#include "passes/observe/passes.h"
#include "passes/selection/patterns.h"

namespace jitquant::passes {
namespace {

// Calls through an interface are not inlined. Otherwise the executor would optimize a copy of an
// observer's code for every tensor, which takes far longer than calibration.
c10::InterfaceTypePtr defineInterface(const Module& holder) {
  auto type = c10::InterfaceType::create("__torch__.jitquant.Observer", /*is_module=*/true);
  const c10::Argument self("self", type), none("", c10::NoneType::get());
  type->addMethod({"forward", "", {self, c10::Argument("x")}, {c10::Argument("")}});
  type->addMethod({"begin", "", {self}, {none}});
  type->addMethod({"commit", "", {self}, {none}});
  holder._ivalue()->compilation_unit()->register_type(type);
  return type;
}

// The model's observers. Methods that call one another hold copies of the same op, and these share
// an observer: calibrating `forward` also calibrates the `encode` that it calls.
class Observers {
 public:
  void startGraph() { occurrences_.clear(); }

  // The name of an observer of one use, made on first request.
  template <class Make>
  std::string nameFor(const Use& use, const std::string& prefix, Make make) {
    const std::string origin = use.user->hasAttribute(key::origin()) ? use.user->s(key::origin()) : "";
    std::string place = prefix + std::to_string(use.offset) + "@" + origin;
    place += "#" + std::to_string(occurrences_[place]++);
    const auto [entry, isNew] = names_.try_emplace(place, prefix + std::to_string(holder_.num_slots()));
    if (isNew) holder_.register_attribute(entry->second, interface_, make()._ivalue());
    return entry->second;
  }

  ObservedLayers& layers() { return layers_; }
  const Module& holder() const { return holder_; }

 private:
  Module holder_{"jitquant.Observers"};
  c10::InterfaceTypePtr interface_ = defineInterface(holder_);
  ObservedLayers layers_;
  std::map<std::string, std::string> names_;
  std::map<std::string, int> occurrences_;
};

Window windowOf(Node* layer, StoredValues& stored) {
  if (!hasRole(layer, Role::Layer)) return {};
  const auto weight = stored.tensor(argument(layer, "weight"));
  if (!weight || weight->dim() < 3 || findRecord(layer)->channelAxis != 0) return {};
  Window window{weight->sizes().slice(2).vec()};
  for (const char* name : {"stride", "padding", "dilation"}) {
    const auto values = torch::jit::constant_as<c10::List<int64_t>>(argument(layer, name));
    if (!values || values->empty()) return {};
    window.push_back(values->vec());
    window.back().resize(window.front().size(), values->get(0));
  }
  return window;
}

// Such as a weight with a batch norm folded into it. Freezing will make constants of them.
std::unordered_set<const Value*> computedFromAttributes(const GraphPtr& graph) {
  std::unordered_set<const Value*> fixed{graph->inputs().front()};
  for (Node* node : allNodes(graph)) {
    if (node->blocks().empty() &&
        std::ranges::all_of(node->inputs(), [&](const Value* input) { return fixed.contains(input); })) {
      fixed.insert(node->outputs().begin(), node->outputs().end());
    }
  }
  return fixed;
}

class GraphObserver {
 public:
  GraphObserver(const Module& module, const GraphPtr& graph, Observers& observers,
                const SettingsMap& settings, const ObserverFactory& factory)
      : graph_(graph),
        observers_(observers),
        settings_(settings),
        factory_(factory),
        stored_(module, graph),
        uses_(graph) {}

  void run() {
    observers_.startGraph();
    first_ = graph_->block()->nodes().front();
    holder_ = graph_->createGetAttr(graph_->inputs().front(), kObservers)->insertBefore(first_)->output();
    const auto layers = markLayers();
    const auto fixed = computedFromAttributes(graph_);
    for (const Pattern& pattern : matchPatterns(graph_)) {
      const Role role = pattern.record->role;
      if ((role == Role::PassThrough || role == Role::Clamp) && !hidesClipping(pattern)) continue;
      if (role == Role::Layer || !fixed.contains(pattern.output)) observeOperands(pattern);
    }
    for (const auto& [layer, name] : layers) {
      const WithInsertPoint guard(layer);
      const size_t data = dataInput(layer);
      layer->replaceInput(data, call(name, "forward", {layer->input(data)}));
    }
    callAll(first_, "begin");
    callAll(graph_->return_node(), "commit");
  }

 private:
  std::vector<std::pair<Node*, std::string>> markLayers() {
    std::vector<std::pair<Node*, std::string>> layers;
    for (Node* node : allNodes(graph_)) {
      if (!hasWeights(node)) continue;
      const auto settings = settings_.at(pathOf(node));
      if (!settings) continue;
      const LayerInfo info = describeLayer(node, *settings);
      const std::string name = observers_.nameFor(
          {node, 0}, kLayerObserverPrefix, [&] { return factory_.layer(info, windowOf(node, stored_)); });
      observers_.layers().try_emplace(name, ObservedLayer{info.path, info.settings});
      layers.emplace_back(node, name);
      setScheme(node, info.mayBeStatic() ? Scheme::Static : Scheme::Dynamic);
    }
    return layers;
  }

  // Where scales are a first guess, an op's producer must know which of its values are usual.
  bool hidesClipping(const Pattern& pattern) const {
    const auto settings = settings_.at(pathOf(pattern.head));
    return pattern.record->keepsGreatest && settings && settings->fitsScales() &&
           !hasRole(pattern.head->input(0)->node(), Role::Clamp);
  }

  void observeOperands(const Pattern& pattern) {
    const std::string path = pathOf(pattern.head);
    const auto settings = settings_.at(path);
    if (!settings || !settings->needsCalibration() || schemeOf(pattern.head) == Scheme::Dynamic) return;
    const auto make = [&] { return factory_.activation(path, *settings); };
    for (const Use& use : pattern.operands()) {
      // The list before a cat has no origin of its own.
      const Use place = use.user->kind().is_prim() ? Use(pattern.head, use.offset) : use;
      uses_.route(use, {settings->activationObserver, settings->quantizesBackward}, [&](Value* value) {
        return call(observers_.nameFor(place, kActivationObserverPrefix, make), "forward", {value});
      });
    }
  }

  Value* call(const std::string& name, const std::string& method, const std::vector<Value*>& arguments) {
    Value*& observer = called_[name];
    if (observer == nullptr) observer = graph_->createGetAttr(holder_, name)->insertBefore(first_)->output();
    Node* node = graph_->create(prim::CallMethod, {observer})->s_(c10::attr::name, method);
    for (Value* argument : arguments) node->addInput(argument);
    const c10::TypePtr result =
        arguments.empty() ? c10::TypePtr(c10::NoneType::get()) : c10::TensorType::get();
    return graph_->insertNode(node)->output()->setType(result);
  }

  void callAll(Node* before, const std::string& method) {
    const WithInsertPoint guard(before);
    for (const auto& [name, observer] : called_) call(name, method, {});
  }

  GraphPtr graph_;
  Observers& observers_;
  const SettingsMap& settings_;
  const ObserverFactory& factory_;
  StoredValues stored_;
  // Uses share an observer if it is of one kind, and if training treats their gradients alike.
  SharedUses<std::pair<int64_t, bool>> uses_;
  Node* first_ = nullptr;
  Value* holder_ = nullptr;
  // The value that holds each observer, by its name.
  std::map<std::string, Value*> called_;
};

}  // namespace

ObservedLayers insertObservers(Module& module, const SettingsMap& settings, const ObserverFactory& factory) {
  Observers observers;
  module.register_module(kObservers, observers.holder());
  for (const GraphPtr& graph : graphsOf(module))
    GraphObserver(module, graph, observers, settings, factory).run();
  return std::move(observers.layers());
}

}  // namespace jitquant::passes
