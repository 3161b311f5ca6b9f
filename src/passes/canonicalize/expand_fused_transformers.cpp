#include <algorithm>

#include "passes/canonicalize/passes.h"
#include "passes/ir/annotations.h"
#include "passes/ir/calls.h"
#include "passes/ir/script.h"

namespace jitquant::passes {
namespace {

// As in torch's fused ops, any nonzero entry of a mask hides its key, and a query that sees no key gives
// NaN. A nested tensor, which nn.TransformerEncoder makes of a padded batch, is padded for the layer.
constexpr const char* kExpansionSource = R"(
def heads_of(x, heads: int, width: int):
    return x.reshape([x.size(0), x.size(1), heads, width // heads]).transpose(1, 2)

def attend(q, k, v, width: int, heads: int, hidden: Optional[Tensor]):
    query, key, value = heads_of(q, heads, width), heads_of(k, heads, width), heads_of(v, heads, width)
    scale = float(width // heads) ** -0.5
    if hidden is None:
        weights = (query.matmul(key.transpose(-1, -2)) * scale).softmax(-1)
        mixed = weights.matmul(value)
    else:
        scores = query.matmul(key.transpose(-1, -2)) * scale
        weights = scores.masked_fill(hidden, float("-inf")).softmax(-1)
        mixed = weights.matmul(value)
    return mixed.transpose(1, 2).reshape([q.size(0), q.size(1), width]), weights

def padded(x):
    return x.to_padded_tensor(0.0) if x.is_nested else x

def padding_of(nested, length: int):
    return torch.arange(length) >= torch._nested_tensor_size(nested)[:, :1]

def nested_like(source, x):
    if source.is_nested:
        x = torch._nested_tensor_from_mask(x, padding_of(source, x.size(1)).logical_not(), False)
    return x

def hidden_keys(source, length: int, mask: Optional[Tensor], mask_type: Optional[int]):
    hidden: Optional[Tensor] = None
    if source.is_nested:
        # The rows of an empty sequence are dropped later, but observers must not find NaN in them.
        hidden = (padding_of(source, length) & (torch.arange(length) > 0))[:, None, None]
    elif mask is not None:
        is_per_sequence = mask_type is not None and mask_type == 1 and mask.dim() == 2
        hidden = (mask[:, None, None] if is_per_sequence else mask) != 0
    return hidden

def project_one(query, key, value, width: int, weight, bias):
    q, k, v = torch.linear(query, weight, bias).chunk(3, -1)
    return q, k, v

def project_two(query, key, value, width: int, weight, bias):
    k, v = torch.linear(key, weight[width:], bias[width:]).chunk(2, -1)
    return torch.linear(query, weight[:width], bias[:width]), k, v

def project_three(query, key, value, width: int, weight, bias):
    q = torch.linear(query, weight[:width], bias[:width])
    k = torch.linear(key, weight[width : 2 * width], bias[width : 2 * width])
    return q, k, torch.linear(value, weight[2 * width :], bias[2 * width :])

def finish_attention(query, key, q, k, v, width: int, heads: int, weight, bias, mask: Optional[Tensor],
                     needs_weights: bool, averages: bool, mask_type: Optional[int]):
    mixed, weights = attend(q, k, v, width, heads, hidden_keys(key, k.size(1), mask, mask_type))
    if needs_weights:
        if query.is_nested:
            weights = weights.masked_fill(padding_of(query, q.size(1))[:, None, :, None], 0.0)
        if averages:
            weights = weights.mean(1)
    else:
        # The fused op gives an undefined tensor, which is also what a missing gradient is.
        weights = mixed.detach().grad
    return nested_like(query, torch.linear(mixed, weight, bias)), weights

def encoder_layer(source, width: int, heads: int, qkv_weight, qkv_bias, out_weight, out_bias, gelu: bool,
                  norm_first: bool, eps: float, gain1, shift1, gain2, shift2, up_weight, up_bias, down_weight,
                  down_bias, mask: Optional[Tensor], mask_type: Optional[int]):
    x = padded(source).contiguous()
    y = torch.layer_norm(x, [width], gain1, shift1, eps) if norm_first else x
    q, k, v = project_one(y, y, y, width, qkv_weight, qkv_bias)
    mixed = attend(q, k, v, width, heads, hidden_keys(source, x.size(1), mask, mask_type))[0]
    x = torch.linear(mixed, out_weight, out_bias) + x
    if norm_first:
        y = torch.layer_norm(x, [width], gain2, shift2, eps)
    else:
        x = torch.layer_norm(x, [width], gain1, shift1, eps)
        y = x
    y = torch.linear(y, up_weight, up_bias)
    x = torch.linear(torch.gelu(y) if gelu else torch.relu(y), down_weight, down_bias) + x
    return nested_like(source, x if norm_first else torch.layer_norm(x, [width], gain2, shift2, eps))
)";

const Script& expansions() {
  static const Script compiled(kExpansionSource);
  return compiled;
}

std::vector<Value*> expandAttention(Graph& graph, Node* node) {
  const auto given = [&](const char* name) { return argument(node, name); };
  Value *query = given("query"), *key = given("key"), *value = given("value"), *width = given("embed_dim");
  const auto padded = [&](Value* x) { return expansions().insert(graph, "padded", {x}).front(); };
  const char* project = key != value ? "project_three" : query != key ? "project_two" : "project_one";
  const auto qkv = expansions().insert(
      graph, project,
      {padded(query), padded(key), padded(value), width, given("qkv_weight"), given("qkv_bias")});
  return expansions().insert(
      graph, "finish_attention",
      {query, key, qkv[0], qkv[1], qkv[2], width, given("num_head"), given("proj_weight"), given("proj_bias"),
       given("mask"), given("need_weights"), given("average_attn_weights"), given("mask_type")});
}

std::vector<Value*> expandEncoderLayer(Graph& graph, Node* node) {
  return expansions().insert(graph, "encoder_layer", c10::fmap<NamedValue>(node->inputs()));
}

bool hasQuantizedPart(const Module& module, Node* node, const SettingsMap& settings) {
  return settings.quantizesOpsAt(pathOf(node)) || std::ranges::any_of(node->inputs(), [&](Value* input) {
           const auto attribute = findAttribute(module, input->node());
           return attribute && settings.quantizesOpsAt(attribute->owner.path);
         });
}

void inheritAnnotations(const Node* original, Node* node) {
  if (!node->kind().is_prim()) node->copyAttributes(*original);
  for (Block* block : node->blocks()) {
    for (Node* inner : block->nodes()) inheritAnnotations(original, inner);
  }
}

}  // namespace

void expandFusedTransformers(const Module& module, const GraphPtr& graph, const SettingsMap& settings) {
  bool changed = false;
  for (Node* node : allNodes(graph)) {
    const bool isAttention = node->kind() == aten::_native_multi_head_attention;
    if (!isAttention && node->kind() != aten::_transformer_encoder_layer_fwd) continue;
    if (!hasQuantizedPart(module, node, settings)) continue;
    const WithInsertPoint guard(node);
    Node* before = node->prev();
    const auto results = isAttention ? expandAttention(*graph, node) : expandEncoderLayer(*graph, node);
    for (Node* added = before->next(); added != node; added = added->next()) inheritAnnotations(node, added);
    for (Value* output : node->outputs()) output->replaceAllUsesWith(results[output->offset()]);
    changed = true;
  }
  if (!changed) return;
  simplify(graph);
  nameLayersByWeight(module, graph);
}

}  // namespace jitquant::passes
