#include <algorithm>
#include <ranges>

#include "passes/ir/attribute_names.h"
#include "passes/ir/calls.h"
#include "passes/ir/script.h"
#include "passes/observe/passes.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// The handle adds nothing, but its gradient is that of the layer's result, even where the model's inputs
// are integers. It is kept apart from all that a quantized operator computes, which has no gradient.
constexpr const char* kProbeSource = R"(
def probe(probes: List[Tuple[int, Tensor, Tensor]], handles: List[Tensor], layer: int, exact, rounded):
    values = exact.detach()
    handle = values.new_zeros([1] * values.dim()).expand_as(values).detach().requires_grad_()
    probes.append((layer, torch.linalg_vector_norm(values), rounded - values))
    handles.append(handle)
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

// The int8 layer that gives this op its keys, if the op is attention that will run in int8 because of it.
std::optional<int64_t> int8KeyLayer(Node* node, const std::vector<LayerChoice>& choices) {
  if (node->kind() != aten::scaled_dot_product_attention || staysFloat(node) ||
      numberArgument(node, "dropout_p") != 0.0 || numberArgument(node, "enable_gqa") != 0.0)
    return std::nullopt;
  Node* source = argument(node, "key")->node();
  while (!hasWeights(source) && !source->inputs().empty()) source = source->input(0)->node();
  const std::vector<int64_t> ids = layerIdsOf(source);
  if (ids.empty() || choices[ids.front()].keepsFloat() ||
      std::holds_alternative<Fp16>(choices[ids.front()].format))
    return std::nullopt;
  return ids.front();
}

class Prober {
 public:
  Prober(const GraphPtr& graph, const std::vector<Layer>& layers, const ChannelGains& outputGains)
      : graph_(*graph), layers_(layers), outputGains_(outputGains) {}

  // `node` stays in float, and a copy of it takes over its layers.
  void probe(Node* node) {
    const int64_t id = layerIdsOf(node).front();
    const WithInsertPoint guard(node->next());
    Node* copy =
        graph_.insertNode(graph_.createClone(node, [&](Value* x) { return withoutGradient(graph_, x); }));
    if (const auto producer = layers_[id].producer) {
      const WithInsertPoint before(copy);
      copy->replaceInput(0, withGains(aten::mul, copy->input(0), node, *producer));
    }
    node->removeAttribute(key::layers())->removeAttribute(key::layerObserver())->i_(key::staysFloat(), 1);

    // The other results of a bag are its bookkeeping.
    const size_t results = hasRole(node, Role::Recurrent) ? node->outputs().size() : 1;
    for (size_t i = 0; i < results; ++i) {
      note(id, node->output(i), withGains(aten::div, copy->output(i), node, id));
    }
  }

  void probeAttention(Node* node, int64_t keyLayer) {
    const WithInsertPoint guard(node->next());
    Arguments arguments{{"mask", withoutGradient(graph_, argument(node, "attn_mask"))}, {"allow_int8", true}};
    for (const char* name : {"query", "key", "value"})
      arguments.add({{name, withoutGradient(graph_, argument(node, name))}});
    Node* copy = insertCall(graph_, jq::attention, arguments.takeShared(node, jq::attention));
    note(-1 - keyLayer, node->output(), copy->output());
  }

 private:
  void note(int64_t id, Value* exact, Value* rounded) {
    static const Script script(kProbeSource);
    const torch::jit::use_list uses = exact->uses();
    Value* probes = graph_.insertGetAttr(graph_.inputs().front(), kProbes);
    Value* handles = graph_.insertGetAttr(graph_.inputs().front(), kProbeHandles);
    Value* probed = script.insert(graph_, "probe", {probes, handles, id, exact, rounded}).front();
    for (const Use& use : uses) use.user->replaceInput(use.offset, probed);
  }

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
  const IValue probes = c10::List<std::tuple<int64_t, at::Tensor, at::Tensor>>();
  module.register_attribute(kProbes, probes.type(), probes);
  module.register_attribute(kProbeHandles, c10::ListType::ofTensors(), c10::List<at::Tensor>());
  for (const GraphPtr& graph : graphsOf(module)) {
    Prober prober(graph, layers, outputGains);
    // Backwards, so that attention still finds the layers before it.
    const std::vector<Node*> nodes = allNodes(graph);
    for (Node* node : std::views::reverse(nodes)) {
      if (const auto keyLayer = int8KeyLayer(node, choices)) prober.probeAttention(node, *keyLayer);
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
