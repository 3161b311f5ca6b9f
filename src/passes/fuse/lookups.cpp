#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>

#include "passes/records/op_table.h"
#include "passes/passes.h"
#include "passes/ir/script.h"
#include "passes/layers/weighted_ops.h"

namespace jitquant::passes {
namespace {

// A bag over a linear layer's weight reads the rows first, and then sums them by their places. One more
// row at the end stands for the padding.
constexpr const char* kBagSource = R"(
def by_place(indices, padding: Optional[int], rows: int):
    count = indices.numel()
    places = torch.arange(count, dtype=indices.dtype).view(indices.size())
    if padding is not None:
        places = places.masked_fill(indices == padding % rows, count)
    return torch.constant_pad_nd(indices.flatten(), [0, 1]), places, count
)";

constexpr size_t kPaddingInput = 8;

Symbol rowsKey() { return Symbol::attr("rows"); }

bool isBag(Node* node) { return node->kind() == aten::embedding_bag; }

NamedValue paddingOf(Node* bag) {
  return bag->inputs().size() > kPaddingInput ? NamedValue(bag->input(kPaddingInput)) : NamedValue(IValue());
}

Value* insertRowsOfLinear(Node* node, Value* packed, Value* indices) {
  Graph& graph = *node->owningGraph();
  if (schemeOf(node) == Scheme::Fp16) return insertOp(graph, "jitquant::embedding_fp16", {packed, indices});
  Value* rows =
      insertOp(graph, "jitquant::embedding_tied", {packed, indices, node->hasAttribute(key::rotate())});
  return node->hasAttribute(key::gain()) ? insertOp(graph, "aten::mul", {rows, IValue(node->t(key::gain()))})
                                         : rows;
}

Value* insertBagOfLinear(Node* bag, Value* packed) {
  static const Script script(kBagSource);
  Graph& graph = *bag->owningGraph();
  const auto parts = script.insert(graph, "by_place", {bag->input(1), paddingOf(bag), bag->i(rowsKey())});
  std::vector<NamedValue> arguments{insertRowsOfLinear(bag, packed, parts[0]), parts[1]};
  arguments.insert(arguments.end(), bag->inputs().begin() + 2, bag->inputs().begin() + kPaddingInput);
  arguments.emplace_back(parts[2]);
  return insertCall(graph, "aten::embedding_bag", arguments)->output(0);
}

Value* insertFused(Node* node) {
  Value *packed = packedSourceOf(node->input(0)), *indices = node->input(1);
  if (!is(packed->node(), "jitquant::embedding_prepack")) {
    return isBag(node) ? insertBagOfLinear(node, packed) : insertRowsOfLinear(node, packed, indices);
  }
  std::vector<NamedValue> arguments{packed, indices};
  if (isBag(node)) {
    for (const char* name : {"offsets", "mode", "per_sample_weights", "include_last_offset"})
      arguments.emplace_back(node->namedInput(name));
    arguments.push_back(paddingOf(node));
  }
  return insertOp(*node->owningGraph(), findRecord(node)->kernel, arguments);
}

}  // namespace

const char* lookupObstacle(Node* node) {
  const auto table = constantTensor(node->input(0));
  if (!table) return "its weight is not a constant";
  if (!isFloatMatrix(*table)) return "its weight is not a dense float32 matrix";
  return std::ranges::any_of(node->outputs().slice(1), &Value::hasUses)
             ? "the model reads its results for training"
             : nullptr;
}

void quantizeLookup(Node* node, const LayerChoice& choice) {
  Graph& graph = *node->owningGraph();
  const WithInsertPoint guard(node);
  setScheme(node, choice.bits || choice.scales ? Scheme::Dynamic : Scheme::Fp16);
  if (choice.bits) {
    Value* packed = insertOp(graph, "jitquant::embedding_prepack", {IValue(choice.weight), *choice.bits});
    node->replaceInput(0, insertOp(graph, "jitquant::embedding_unpack", {packed}));
    return;
  }
  node->i_(rowsKey(), choice.weight.value_or(at::Tensor()).size(0));
  // The layer's weight was divided by the gain and then rotated.
  Value* table = insertUnpackedLinear(graph, choice);
  if (choice.rotate) {
    node->i_(key::rotate(), 1);
    table = insertOp(graph, "jitquant::rotate", {table});
  }
  if (choice.gain) {
    node->t_(key::gain(), *choice.gain);
    table = insertOp(graph, "aten::mul", {table, IValue(choice.gain)});
  }
  node->replaceInput(0, table);
}

void fuseLookups(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!hasRole(node, Role::Lookup) || schemeOf(node) == Scheme::Float) continue;
    const WithInsertPoint guard(node);
    node->output(0)->replaceAllUsesWith(insertFused(node));
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
