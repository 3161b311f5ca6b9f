#include "passes/analysis/batches.h"
#include "passes/analysis/tensor_facts.h"
#include "passes/analysis/writes.h"
#include "passes/canonicalize/channel_gains.h"
#include "passes/canonicalize/passes.h"
#include "passes/ir/annotations.h"
#include "passes/ir/script.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// The folded convolution gives `z * gain + shift` by channel, where z is its own result. A gain that is
// nothing beside its shift has erased z.
constexpr const char* kUnbatchedSource = R"(
def is_unbatched(x, rank: int):
    return x.dim() < rank

def unfolded(y, gain, shift, variance, shape: List[int], complaint: str):
    assert not bool(((gain * variance.sqrt()).abs() <= 1e-4 * shift.abs()).any()), complaint
    return (y - shift.view(shape)) / gain.view(shape)

def refuse(is_unbatched: bool, complaint: str):
    assert not is_unbatched, complaint
    return is_unbatched
)";

const Script& unbatchedScript() {
  static const Script compiled(kUnbatchedSource);
  return compiled;
}

std::string unbatchedComplaint(const Node* conv) {
  return "jitquant: the convolution '" + pathOf(conv) +
         "' got an input without a batch dimension, so the batch norm that is folded into it would not run "
         "along "
         "its channels. Add the batch dimension";
}

Value* insertUnbatchedTest(Node* conv) {
  const std::vector<NamedValue> arguments{beforeConvolutions(conv->input(0)), rankOfBatch(conv)};
  return unbatchedScript().insert(*conv->owningGraph(), "is_unbatched", arguments).front();
}

void refuseUnbatched(Node* conv) {
  const WithInsertPoint guard(conv);
  const IValue complaint(unbatchedComplaint(conv) + ", or calibrate on inputs like this one.");
  unbatchedScript().insert(*conv->owningGraph(), "refuse", {insertUnbatchedTest(conv), complaint});
}

bool canAbsorbNorm(Node* node) { return isConvolution(node) && hasWeights(node) && hasSlicePerChannel(node); }

// Each of these is None, or a stored tensor of the weight's dtype with a value for each channel.
bool hasFoldableTensors(Node* conv, Node* norm, const at::Tensor& weight, StoredValues& stored) {
  const int64_t channels = weight.size(findRecord(conv)->channelAxis);
  for (Value* value : {argument(conv, "bias"), argument(norm, "weight"), argument(norm, "bias"),
                       argument(norm, "running_mean"), argument(norm, "running_var")}) {
    const auto tensor = stored.tensor(value);
    if (tensor ? tensor->dtype() != weight.dtype() || tensor->numel() != channels : !stored.isNone(value))
      return false;
  }
  return !stored.isNone(argument(norm, "running_mean")) && !stored.isNone(argument(norm, "running_var"));
}

class NormFolder {
 public:
  NormFolder(Node* conv, Node* norm, StoredValues& stored)
      : graph_(*conv->owningGraph()), conv_(conv), norm_(norm), stored_(stored), guard_(norm) {}

  void fold(int64_t rank, bool isAlwaysBatched) {
    variance_ = insertAten(graph_, aten::add, {tensor("running_var"), argument(norm_, "eps")});
    gain_ = apply(aten::mul, insertAten(graph_, aten::rsqrt, {variance_}), argument(norm_, "weight"));
    Value* bias = biasFor(argument(conv_, "bias"));
    Value* gains = insertAten(graph_, aten::view, {gain_, IValue(shapeOfGains(conv_, rank))});
    setArgument(conv_, "weight", insertAten(graph_, aten::mul, {argument(conv_, "weight"), gains}));
    setArgument(conv_, "bias", bias);
    noteFolded(conv_, norm_);
    conv_->moveBefore(norm_);
    // Training gave the weight its scales with the norm folded, which shows that its inputs are batches.
    const bool isTrained = conv_->hasAttribute(key::normsToFold()) || conv_->hasAttribute(key::site());
    if (conv_->hasAttribute(key::normsToFold()))
      conv_->i_(key::normsToFold(), conv_->i(key::normsToFold()) - 1);
    if (!isAlwaysBatched && !isTrained) return correctUnbatched(rank);
    if (!isAlwaysBatched) refuseUnbatched(conv_);
    norm_->output()->replaceAllUsesWith(conv_->output());
    norm_->destroy();
  }

 private:
  Value* tensor(Value* value) { return graph_.insertUncheckedCast(value, c10::TensorType::get()); }
  Value* tensor(const char* name) { return tensor(argument(norm_, name)); }

  // An absent tensor leaves the left side as it is.
  Value* apply(Symbol op, Value* left, Value* right) {
    return stored_.isNone(right) ? left : insertAten(graph_, op, {left, tensor(right)});
  }

  // What the norm makes of this bias.
  Value* biasFor(Value* bias) {
    Value* centre = apply(aten::add, insertAten(graph_, aten::neg, {tensor("running_mean")}), bias);
    return apply(aten::add, insertAten(graph_, aten::mul, {centre, gain_}), argument(norm_, "bias"));
  }

  // The norm moves into the branch, where it reads the convolution's own result again.
  void correctUnbatched(int64_t rank) {
    Node* branch = graph_.insertNode(graph_.create(prim::If, {insertUnbatchedTest(conv_)}));
    norm_->output()->replaceAllUsesWith(branch->output());
    Block* unbatched = branch->addBlock();
    branch->addBlock()->registerOutput(conv_->output());
    norm_->moveBefore(unbatched->return_node());
    unbatched->registerOutput(norm_->output());
    std::vector<int64_t> shape(rank - 1, 1);
    shape.front() = -1;
    const IValue complaint(unbatchedComplaint(conv_) + ": one of the norm's weights is too small to undo.");
    Value* shift = biasFor(graph_.insertConstant(IValue()));
    const auto results = unbatchedScript().insert(
        graph_, "unfolded", {conv_->output(), gain_, shift, variance_, IValue(shape), complaint});
    norm_->replaceInput(0, results.front());
  }

  Graph& graph_;
  Node *conv_, *norm_;
  StoredValues& stored_;
  WithInsertPoint guard_;
  Value *variance_ = nullptr, *gain_ = nullptr;
};

// The convolution, if `norm` is the last op of a branch that correctUnbatched made. A prepared model may have
// been saved, so no annotation says it.
Node* convCorrectedBy(Node* norm) {
  Node* branch = norm->owningBlock()->owningNode();
  if (branch == nullptr || branch->kind() != prim::If || branch->outputs().size() != 1) return nullptr;
  if (branch->blocks()[0]->outputs()[0] != norm->output()) return nullptr;
  Node *conv = branch->blocks()[1]->outputs()[0]->node(), *test = branch->input(0)->node();
  if (!canAbsorbNorm(conv) || test->kind() != aten::lt || test->input(0)->node()->kind() != aten::dim)
    return nullptr;
  if (constantNumber(test->input(1)) != static_cast<double>(rankOfBatch(conv))) return nullptr;
  Node* division = norm->input(0)->node();
  if (division->kind() != aten::div) return nullptr;
  Node* difference = division->input(0)->node();
  return difference->kind() == aten::sub && difference->input(0) == conv->output() ? conv : nullptr;
}

}  // namespace

void foldBatchNorm(const Module& module, const GraphPtr& graph) {
  const std::vector<Node*> norms = c10::filter(allNodes(graph), [](const Node* node) {
    return node->kind() == aten::batch_norm && numberArgument(node, "training") == 0.0;
  });
  if (norms.empty()) return;
  StoredValues stored(module, graph);
  const Facts facts(graph);
  for (Node* norm : norms) {
    Node* conv = norm->input(0)->node();
    if (!canAbsorbNorm(conv)) continue;
    if (soleUser(conv->output()) != norm || mayWriteBetween(conv, norm)) continue;
    if (conv->hasAttribute(key::normsToFold()) && conv->i(key::normsToFold()) == 0) continue;
    const auto weight = stored.tensor(argument(conv, "weight"));
    if (!weight || !hasFoldableTensors(conv, norm, *weight, stored)) continue;
    const bool isAlwaysBatched = demandsBatch(conv) || facts[conv->input(0)].rank == rankOfBatch(conv);
    NormFolder(conv, norm, stored).fold(weight->dim(), isAlwaysBatched);
  }
}

void requireCalibratedBatches(const GraphPtr& graph) {
  std::vector<std::pair<Node*, Node*>> untaken;
  for (Node* norm : allNodes(graph)) {
    Node* conv = norm->kind() == aten::batch_norm ? convCorrectedBy(norm) : nullptr;
    if (conv != nullptr && paramsOf({conv, 0}) && norm->hasAttribute(key::observer(0)) &&
        !paramsOf({norm, 0}))
      untaken.emplace_back(conv, norm->owningBlock()->owningNode());
  }
  for (const auto& [conv, branch] : untaken) {
    refuseUnbatched(conv);
    branch->output()->replaceAllUsesWith(conv->output());
    branch->destroy();
  }
  if (!untaken.empty()) removeUnusedOps(graph);
}

}  // namespace jitquant::passes
