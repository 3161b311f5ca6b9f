#include <algorithm>

#include "passes/ir/attribute_names.h"
#include "passes/ir/calls.h"
#include "passes/ir/script.h"
#include "passes/observe/passes.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// The handle adds nothing, but its gradient is that of the layer's result, even where the model's inputs
// are integers.
constexpr const char* kProbeSource = R"(
def probe(probes: List[Tuple[int, Tensor, Tensor, Tensor]], layer: int, exact, rounded):
    values = exact.detach()
    handle = values.new_zeros([1] * values.dim()).expand_as(values).detach().requires_grad_()
    probes.append((layer, torch.linalg_vector_norm(values), rounded - values, handle))
    return exact + handle
)";

// The quantized operators have no gradients.
Value* withoutGradient(Graph& graph, Value* value) {
  if (value->node()->kind() == prim::Constant) return value;
  if (isTensor(value)) return insertAten(graph, aten::detach, {value});
  if (value->node()->kind() != prim::ListConstruct ||
      !value->type()->isSubtypeOf(*c10::ListType::ofTensors()))
    return value;
  return insertList(graph,
                    c10::fmap(value->node()->inputs(), [&](Value* x) { return withoutGradient(graph, x); }));
}

class Prober {
 public:
  Prober(const GraphPtr& graph, const std::vector<Layer>& layers, const ChannelGains& outputGains)
      : graph_(*graph), layers_(layers), outputGains_(outputGains) {}

  // `node` stays in float, and a copy of it takes over its layers.
  void probe(Node* node) {
    static const Script script(kProbeSource);
    const int64_t id = layerIdsOf(node).front();
    const WithInsertPoint guard(node->next());
    Node* copy =
        graph_.insertNode(graph_.createClone(node, [&](Value* x) { return withoutGradient(graph_, x); }));
    if (const auto producer = layers_[id].producer) {
      const WithInsertPoint before(copy);
      copy->replaceInput(0, withGains(aten::mul, copy->input(0), node, *producer));
    }
    node->removeAttribute(key::layers())->removeAttribute(key::layerObserver())->i_(key::staysFloat(), 1);

    Value* probes = graph_.insertGetAttr(graph_.inputs().front(), kProbes);
    // The other results of a bag are its bookkeeping.
    for (Value* exact :
         node->outputs().slice(0, hasRole(node, Role::Recurrent) ? node->outputs().size() : 1)) {
      const auto uses = exact->uses();
      Value* rounded = withGains(aten::div, copy->output(exact->offset()), node, id);
      Value* probed = script.insert(graph_, "probe", {probes, id, exact, rounded}).front();
      for (const Use& use : uses) use.user->replaceInput(use.offset, probed);
    }
  }

 private:
  Value* withGains(Symbol op, Value* value, Node* layer, size_t owner) {
    const auto gains = outputGains_.find(owner);
    if (gains == outputGains_.end()) return value;
    std::vector<int64_t> sizes(findRecord(layer)->spatialDims + 1, 1);
    sizes.front() = -1;
    Value* result = insertAten(graph_, op, {value, IValue(gains->second.view(sizes))});
    result->node()->i_(key::staysFloat(), 1);
    return result;
  }

  Graph& graph_;
  const std::vector<Layer>& layers_;
  const ChannelGains& outputGains_;
};

}  // namespace

void insertProbes(Module& module, const std::vector<Layer>& layers, const std::vector<LayerChoice>& choices,
                  const ChannelGains& outputGains) {
  const IValue probes = c10::List<std::tuple<int64_t, at::Tensor, at::Tensor, at::Tensor>>();
  module.register_attribute(kProbes, probes.type(), probes);
  for (const GraphPtr& graph : graphsOf(module)) {
    Prober prober(graph, layers, outputGains);
    for (Node* node : allNodes(graph)) {
      const std::vector<int64_t> ids = layerIdsOf(node);
      if (!ids.empty() && std::ranges::none_of(ids, [&](int64_t id) { return choices[id].keepsFloat(); })) {
        prober.probe(node);
      } else if (!node->kind().is_prim()) {
        node->i_(key::staysFloat(), 1);
      }
    }
  }
}

}  // namespace jitquant::passes
