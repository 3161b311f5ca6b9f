// A select or slice that reads near one end of a dimension gives the same result if that dimension is
// first cut down to the end. Such a cut commutes with row-wise ops, and with broadcasting. So the reader
// stays as it is, and the inputs of the row-wise ops before it are cut. Whether the dimension counts rows
// or is the last one depends on ranks, so the graph decides that in each call.
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

#include "passes/analysis/hidden_strides.h"
#include "passes/analysis/writes.h"
#include "passes/ir/annotations.h"
#include "passes/ir/script.h"
#include "passes/records/op_table.h"
#include "passes/streamline/passes.h"

namespace jitquant::passes {
namespace {

// But for `from_end`, these count `dim` from the end.
constexpr const char* kCutSource = R"(
def from_end(dim: int, rank: int):
    return dim - rank if dim >= 0 else dim

def widest(rank: int, x):
    return max(rank, x.dim())

def cut(x, dim: int, start: int, end: int):
    if dim < -1 and -dim <= x.dim():
        x = torch.slice(x, dim, start, end)
    return x

def cut_queries(q, k, v, batch: int, tokens: int, dim: int, start: int, end: int):
    query_dim = -1
    if dim == -2 and q.dim() == 4 and k.dim() == 4 and v.dim() == 4:
        if q.size(0) == batch and k.size(0) == batch and v.size(0) == batch and q.size(2) == tokens:
            q = torch.slice(q, 2, start, end)
            tokens = q.size(2)
            query_dim = -2
    return q, tokens, query_dim
)";

const Script& cutScript() {
  static const Script compiled(kCutSource);
  return compiled;
}

struct Cut {
  int64_t dim, start, end;
};

std::optional<int64_t> constantInt(const Value* value) { return torch::jit::constant_as<int64_t>(value); }

std::optional<Cut> cutFor(Node* reader) {
  if ((reader->kind() != aten::select && reader->kind() != aten::slice) ||
      !hasRole(reader, Role::PassThrough))
    return std::nullopt;
  const auto dim = constantInt(argument(reader, "dim"));
  const Value* first = argument(reader, reader->kind() == aten::slice ? "start" : "index");
  const auto start = first->mustBeNone() ? 0 : constantInt(first);
  if (!dim || !start || *dim == -1 || *start == INT64_MAX) return std::nullopt;
  std::optional<int64_t> end = *start < 0 ? INT64_MAX : *start + 1;
  if (reader->kind() == aten::slice)
    end = isOmitted(reader, "end") ? INT64_MAX : constantInt(argument(reader, "end"));
  if (!end) return std::nullopt;
  if (*start < 0)
    return *end < 0 || *end == INT64_MAX ? std::optional(Cut{*dim, *start, INT64_MAX}) : std::nullopt;
  return *end > 0 && *end < INT64_MAX ? std::optional(Cut{*dim, 0, *end}) : std::nullopt;
}

// How many of its leading inputs have rows that map to those of the result. Zero if it is not row-wise.
size_t rowOperands(Node* node) {
  const OpRecord* record = findRecord(node);
  if (record == nullptr || staysFloat(node)) return 0;
  const auto isFixed = [&](size_t first) {
    return std::ranges::all_of(node->inputs().slice(first),
                               [](const Value* input) { return input->node()->kind() == prim::Constant; });
  };
  if (node->kind() == aten::linear) {
    const auto weight = tensorArgument(node, "weight"), bias = tensorArgument(node, "bias");
    return isFixed(1) && weight && weight->dim() == 2 && (!bias || bias->dim() == 1) ? 1 : 0;
  }
  if (node->kind() == aten::layer_norm)
    return isFixed(1) && listLength(argument(node, "normalized_shape")) == 1 ? 1 : 0;
  if (record->layout != Layout::Elementwise) return 0;
  const size_t operands = node->inputs().size() > 1 && isTensor(node->input(1)) ? 2 : 1;
  return isFixed(operands) ? operands : 0;
}

// The nodes of `merged = attention.transpose(1, 2).reshape(batch, tokens, width)`, or none.
std::vector<Node*> attentionBehind(Value* merged) {
  Node* reshape = merged->node();
  if (reshape->kind() != aten::reshape || merged->uses().size() != 1) return {};
  Node *transpose = reshape->input(0)->node(), *shape = reshape->input(1)->node();
  if (shape->kind() != prim::ListConstruct || listLength(shape->output()) != 3) return {};
  if (!isTranspose(transpose, 1, 2) || soleUser(transpose->output()) != reshape) return {};
  Node* attention = transpose->input(0)->node();
  if (attention->kind() != aten::scaled_dot_product_attention || soleUser(attention->output()) != transpose)
    return {};
  const bool isPlain = numberArgument(attention, "dropout_p") == 0.0 &&
                       numberArgument(attention, "is_causal") == 0.0 &&
                       (isTensor(argument(attention, "attn_mask")) || isOmitted(attention, "attn_mask"));
  if (!isPlain || staysFloat(attention)) return {};
  return {attention, transpose, reshape};
}

// The row-wise nodes whose results reach nothing but one reader.
class Region {
 public:
  Region(Node* reader, const std::unordered_set<const Value*>& written) : reader_(reader), written_(written) {
    std::unordered_map<Value*, size_t> usesInside;
    std::vector<Use> reached{{reader, 0}};
    for (size_t i = 0; i < reached.size(); ++i) {
      Value* value = usedValue(reached[i]);
      Node* node = value->node();
      if (++usesInside[value] != value->uses().size() || !canMove(node)) continue;
      const size_t operands = rowOperands(node);
      if (operands > 0) nodes_.push_back(node);
      for (size_t offset = 0; offset < operands; ++offset) reached.emplace_back(node, offset);
    }
    std::ranges::reverse(nodes_);
    const std::unordered_set<const Node*> inside(nodes_.begin(), nodes_.end());
    std::ranges::copy_if(reached, std::back_inserter(entries_),
                         [&](const Use& use) { return !inside.contains(usedValue(use)->node()); });
  }

  const std::vector<Node*>& nodes() const { return nodes_; }

  void apply(const Cut& cut) const {
    Graph& graph = *reader_->owningGraph();
    const WithInsertPoint guard(reader_);
    std::vector<std::vector<Node*>> attentions;
    Value* rank = graph.insertConstant(0);
    for (const Use& use : entries_) {
      Value* value = usedValue(use);
      auto& nodes = attentions.emplace_back(attentionBehind(value));
      if (!std::ranges::all_of(nodes, [&](Node* node) { return canMove(node); })) nodes.clear();
      rank = nodes.empty() ? cutScript().insert(graph, "widest", {rank, value}).front()
                           : insertAten(graph, prim::max, {rank, 3});
    }
    Value* dim = cutScript().insert(graph, "from_end", {cut.dim, rank}).front();
    std::unordered_map<Value*, Value*> cuts;
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (!attentions[i].empty()) cutQueries(attentions[i], dim, cut);
      const auto [entry, isNew] = cuts.try_emplace(usedValue(entries_[i]));
      if (isNew)
        entry->second = cutScript().insert(graph, "cut", {entry->first, dim, cut.start, cut.end}).front();
      entries_[i].user->replaceInput(entries_[i].offset, entry->second);
    }
    for (Node* node : nodes_) node->moveBefore(reader_);
  }

 private:
  // The region moves down to its reader, where all of its inputs and their ranks are known.
  bool canMove(Node* node) const {
    const auto isWritten = [&](const Value* value) { return written_.contains(value); };
    return node->owningBlock() == reader_->owningBlock() && std::ranges::none_of(node->inputs(), isWritten) &&
           std::ranges::none_of(node->outputs(), isWritten);
  }

  void cutQueries(const std::vector<Node*>& nodes, Value* dim, const Cut& cut) const {
    Graph& graph = *reader_->owningGraph();
    Node *attention = nodes.front(), *reshape = nodes.back();
    const auto shape = reshape->input(1)->node()->inputs();
    const auto results =
        cutScript().insert(graph, "cut_queries",
                           {argument(attention, "query"), argument(attention, "key"),
                            argument(attention, "value"), shape[0], shape[1], dim, cut.start, cut.end});
    setArgument(attention, "query", results[0]);
    if (isTensor(argument(attention, "attn_mask"))) {
      setArgument(
          attention, "attn_mask",
          cutScript()
              .insert(graph, "cut", {argument(attention, "attn_mask"), results[2], cut.start, cut.end})
              .front());
    }
    reshape->replaceInput(1, insertList(graph, {shape[0], results[1], shape[2]}));
    for (Node* node : nodes) node->moveBefore(reader_);
  }

  Node* reader_;
  const std::unordered_set<const Value*>& written_;
  std::vector<Node*> nodes_;  // producers before their users
  std::vector<Use> entries_;  // of values from outside
};

}  // namespace

void skipUnreadRows(const GraphPtr& graph) {
  const auto hidden = tensorsWithHiddenStrides(graph);
  const auto written = writtenTensors(graph);
  for (Node* reader : allNodes(graph)) {
    const auto cut = cutFor(reader);
    if (!cut || !hidden.contains(reader->output())) continue;
    const Region region(reader, written);
    if (std::ranges::any_of(region.nodes(), isQuantizedLayer)) region.apply(*cut);
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
