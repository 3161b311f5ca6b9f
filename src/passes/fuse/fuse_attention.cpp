#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "passes/analysis/hidden_strides.h"
#include "passes/analysis/tensor_facts.h"
#include "passes/fuse/passes.h"
#include "passes/fuse/written_attention.h"
#include "passes/ir/script.h"

namespace jitquant::passes {
namespace {

constexpr const char* kAttentionSource = R"(
def no_bias():
    return torch.zeros([1, 1], dtype=6)

def added(bias, mask):
    return bias + mask.float()

def first_added(mask):
    return torch.atleast_2d(mask.float())

def is_plain(q, k, v, dim: int, mask_rank: int):
    has_rows = q.dim() > 1 and k.dim() > 1 and v.dim() > 1
    is_float = q.dtype == 6 and k.dtype == 6 and v.dtype == 6
    return has_rows and is_float and (dim == -1 or dim + 1 == max(mask_rank, max(q.dim(), k.dim())))
)";

Value* call(Graph& graph, const std::string& function, const std::vector<NamedValue>& arguments) {
  static const Script script(kAttentionSource);
  return script.insert(graph, function, arguments).front();
}

// All masks as one that is added to the scores.
Value* insertBias(Graph& graph, const std::vector<Mask>& masks) {
  Value* bias = nullptr;
  for (const Mask& mask : masks) {
    if (mask.fill) {
      // The least float swallows any score that is added to it, so hidden keys tie as filled ones do.
      const double value = std::isinf(*mask.fill) ? *mask.fill : -FLT_MAX;
      if (bias == nullptr) bias = call(graph, "no_bias", {});
      bias = mask.fillsWhereTrue ? insertAten(graph, aten::where, {mask.tensor, value, bias})
                                 : insertAten(graph, aten::where, {mask.tensor, bias, value});
    } else {
      bias = bias == nullptr ? call(graph, "first_added", {mask.tensor})
                             : call(graph, "added", {bias, mask.tensor});
    }
  }
  return bias;
}

class AttentionFuser {
 public:
  AttentionFuser(const GraphPtr& graph, bool allowsInt8)
      : graph_(*graph), allowsInt8_(allowsInt8), facts_(graph), hidden_(tensorsWithHiddenStrides(graph)) {}

  void fuseOperator(Node* node) {
    if (numberArgument(node, "dropout_p") != 0.0 || numberArgument(node, "enable_gqa") != 0.0) return;
    const Source source = sourceOf({argument(node, "query"), argument(node, "key"), argument(node, "value")});
    if (source == Source::Float) return;
    const WithInsertPoint guard(node);
    Arguments arguments{{"mask", argument(node, "attn_mask")}};
    replace(node->output(), insertAttention(arguments.takeShared(node, jq::attention), source));
  }

  void fuseWritten(const WrittenAttention& attention) {
    if (sourceOf(attention.operands()) == Source::Float || std::ranges::any_of(attention.nodes, staysFloat))
      return;
    Node* last = attention.nodes.back();
    const WithInsertPoint guard(last->next());
    if (isProvablyPlain(attention)) return replace(last->output(), insertFused(attention));

    Node* branch = graph_.insertNode(graph_.create(prim::If, {insertPlainTest(attention)}));
    replace(last->output(), branch->output());
    Block *fused = branch->addBlock(), *written = branch->addBlock();
    const WithInsertPoint inside(fused);
    fused->registerOutput(insertFused(attention));
    for (Node* node : attention.nodes) node->moveBefore(written->return_node());
    written->registerOutput(last->output());
  }

 private:
  Value* insertAttention(Arguments& arguments, Source source) {
    arguments.add({{"allow_int8", allowsInt8_ && source == Source::Int8}});
    return insertCall(graph_, jq::attention, arguments)->output();
  }

  void replace(Value* original, Value* fused) {
    facts_.inherit(fused, original);
    original->replaceAllUsesWith(fused);
  }

  // Of the query, key and value. Values from a finer layer do not make the scores any finer.
  Source sourceOf(c10::ArrayRef<Value*> operands) const {
    if (std::max(facts_[operands[0]].source, facts_[operands[1]].source) == Source::Int8) return Source::Int8;
    return std::ranges::max(c10::fmap(operands, [&](Value* operand) { return facts_[operand].source; }));
  }

  bool isProvablyPlain(const WrittenAttention& attention) const {
    return attention.dim == -1 && std::ranges::all_of(attention.operands(), [&](Value* operand) {
             return facts_[operand].isFloat32 && facts_[operand].rank >= 2;
           });
  }

  Value* insertPlainTest(const WrittenAttention& attention) {
    Value* maskRank = graph_.insertConstant(0);
    for (const Mask& mask : attention.masks) {
      maskRank = insertAten(graph_, prim::max, {maskRank, insertAten(graph_, aten::dim, {mask.tensor})});
    }
    return call(graph_, "is_plain",
                {attention.query, attention.transposedKey, attention.value, attention.dim, maskRank});
  }

  Value* insertKey(Value* transposedKey) {
    const Node* source = transposedKey->node();
    const bool swapsLastTwo =
        isTranspose(source, -2, -1) || (facts_[transposedKey].rank == 4 && isTranspose(source, 2, 3));
    return swapsLastTwo ? source->input(0) : insertAten(graph_, aten::transpose, {transposedKey, -1, -2});
  }

  Value* insertFused(const WrittenAttention& attention) {
    Value* bias = insertBias(graph_, attention.masks);
    Arguments arguments{{"query", attention.query},
                        {"key", insertKey(attention.transposedKey)},
                        {"value", attention.value},
                        {"scale", attention.scale}};
    if (bias != nullptr) arguments.add({{"mask", bias}, {"as_written", true}});
    Value* result = insertAttention(arguments, sourceOf(attention.operands()));
    return hidden_.contains(attention.nodes.back()->output())
               ? result
               : insertAten(graph_, aten::contiguous, {result});
  }

  Graph& graph_;
  bool allowsInt8_;
  Facts facts_;
  std::unordered_set<const Value*> hidden_;
};

}  // namespace

void fuseAttention(const GraphPtr& graph, bool allowsInt8) {
  const std::vector<Node*> centres = c10::filter(allNodes(graph), [](const Node* node) {
    return node->kind() == aten::scaled_dot_product_attention || node->kind() == aten::softmax;
  });
  if (centres.empty()) return;
  AttentionFuser fuser(graph, allowsInt8);
  for (Node* node : centres) {
    if (node->kind() == aten::scaled_dot_product_attention && !staysFloat(node)) {
      fuser.fuseOperator(node);
    } else if (const auto attention = matchWrittenAttention(node)) {
      fuser.fuseWritten(*attention);
    }
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
