#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "kernels/clipping.h"
#include "passes/analysis/writes.h"
#include "passes/fuse/passes.h"
#include "passes/quantize/passes.h"

namespace jitquant::passes {
namespace {

constexpr OperandNames kResidual{"residual", "residual_scale", "residual_zero_point"};

// A tensor as an operator takes it. One that is never uint8 has a scale of 0.
struct Operand {
  Value* tensor;
  QParams params;
};

// Parameters are repeated as numbers, since the nodes of their constants may stand after the fused op.
Operand operandFor(Value* value) {
  const Node* source = value->node();
  if (source->kind() != jq::dequantize) return {value, {0, 0}};
  return {argument(source, "q"),
          {numberArgument(source, "scale").value_or(1),
           std::lround(numberArgument(source, "zero_point").value_or(0))}};
}

// An op that rounds floats cannot know whether their sample was unusual further up, so it tests its contrast.
// This is the least that it accepts, given the value that the layers read.
double leastContrast(const Value* rounded) {
  constexpr double kFaintShare = 0.35;
  double least = 0;
  for (const Use& use : rounded->uses()) {
    if (use.user->kind() == jq::dequantize) least = std::max(least, leastContrast(use.user->output()));
    if (const auto refit = refitOf(use.user); refit && use.offset == 0)
      least = std::max(least, kFaintShare * refit->inputContrast);
  }
  return least;
}

class PatternFuser {
 public:
  PatternFuser(const Pattern& pattern, const Selection& selection)
      : pattern_(pattern), record_(*pattern.record), head_(pattern.head), result_{pattern.output, {1, 0}} {
    if (const auto int8 = selection.int8Values.find(pattern.output); int8 != selection.int8Values.end())
      result_ = {soleUser(pattern.output)->output(), int8->second};
  }

  // `onBytes` holds torch's ops that have been given uint8, for their further pieces.
  void fuse(std::unordered_set<const Node*>& onBytes) {
    // The fused op runs where its last operand is ready.
    const WithInsertPoint guard(pattern_.residual ? pattern_.residual->user : head_);
    if (pattern_.entries && pattern_.quietBelow) {
      fuseTableWithFunction();
    } else if (pattern_.entries) {
      replace(record_.kernel, {{"q", input()}, {"table", pattern_.entries}});
    } else if (record_.role == Role::Layer) {
      schemeOf(head_) == Scheme::Static ? fuseStaticLayer() : fuseFloatOutputLayer();
    } else if (record_.role == Role::Follower) {
      fuseFollower();
    } else if (record_.role == Role::Join) {
      fuseJoin();
    } else if (record_.role == Role::Clamp) {
      fuseClamp();
    } else if (record_.hasKernel()) {
      Arguments arguments{{"q", input()}};
      if (record_.takesZeroPoint) arguments.add({{"zero_point", result_.params.zeroPoint}});
      replace(record_.kernel, arguments.takeShared(head_, record_.kernel));
    } else {
      if (onBytes.insert(head_).second) head_->replaceInput(0, input());
      result_.tensor->replaceAllUsesWith(pattern_.output);
    }
  }

 private:
  Value* input() const { return operandFor(head_->input(0)).tensor; }

  void replace(Symbol op, const Arguments& arguments) const {
    Node* fused = insertCall(*head_->owningGraph(), op, arguments);
    fused->setSourceRange(head_->sourceRange());
    result_.tensor->replaceAllUsesWith(fused->output());
  }

  // With fixed scales, a float tensor's scale is ignored but must be valid.
  Operand operandAsGiven(Value* value) const {
    Operand operand = operandFor(value);
    if (operand.params.scale == 0 && !pattern_.quietBelow) operand.params.scale = 1;
    return operand;
  }

  void addOperand(Arguments& arguments, const OperandNames& names, Value* value) const {
    const auto [tensor, params] = operandAsGiven(value);
    arguments.add({{names.tensor, tensor}, {names.scale, params.scale}, {names.zeroPoint, params.zeroPoint}});
  }

  Arguments operandsAndEpilogue() const {
    Arguments arguments;
    for (size_t i = 0; i < record_.operands.size(); ++i)
      addOperand(arguments, record_.operands[i], head_->input(i));
    if (result_.tensor != pattern_.output)
      arguments.add({{"scale", result_.params.scale}, {"zero_point", result_.params.zeroPoint}});
    Node* clamp = record_.isClamp() ? head_ : pattern_.clamp;
    const Bounds bounds = clamp != nullptr ? boundsOf(clamp) : pattern_.readerBounds;
    arguments.add({{"min", bounds.min}, {"max", bounds.max}});
    if (pattern_.quietBelow) arguments.add({{"quiet_below", pattern_.quietBelow}});
    addActivation(arguments);
    return arguments;
  }

  void addActivation(Arguments& arguments) const {
    if (pattern_.activation == nullptr) return;
    const OpRecord& record = *findRecord(pattern_.activation);
    arguments.add({{"activation", kernels::nameOf(record.activation)}});
    if (record.alpha != nullptr)
      arguments.add({{"alpha", numberArgument(pattern_.activation, record.alpha)}});
  }

  void fuseStaticLayer() const {
    Arguments arguments = operandsAndEpilogue().add({{"weight", insertPackedWeights(head_).front()}});
    if (pattern_.residual) addOperand(arguments, kResidual, usedValue(*pattern_.residual));
    if (pattern_.gains != nullptr) arguments.add({{"gains", tensorArgument(pattern_.gains, "other")}});
    if (const auto refit = refitOf(head_)) addRefit(arguments, *refit);
    replace(record_.kernel, arguments);
  }

  void addRefit(Arguments& arguments, const Refit& refit) const {
    arguments.add({{"correction", refit.correction},
                   {"usual_means", refit.inputMeans},
                   {"usual_magnitude", refit.inputMagnitude},
                   {"usual_contrast", refit.inputContrast},
                   {"remainder", refit.remainder},
                   {"remainder_scales", refit.remainderScales},
                   {"takes_float", roundsBySample(head_)}});
    if (head_->hasAttribute(key::inputShift())) arguments.add({{"shift", head_->f(key::inputShift())}});
    const Bounds bounds = pattern_.clamp != nullptr ? boundsOf(pattern_.clamp) : Bounds();
    if (bounds.min.value_or(0) != 0 || bounds.max.value_or(0) != 0)
      arguments.add({{"bound_gains", refit.outputGains}});
    // One that several layers share stays an op of its own.
    const auto [tensor, params] = operandFor(head_->input(0));
    if (Node* quantize = tensor->node(); quantize->kind() == jq::quantize) {
      const WithInsertPoint guard(quantize);
      setArgument(quantize, "quiet_below",
                  head_->owningGraph()->insertConstant(kernels::kQuietInputShare * params.magnitude()));
      setArgument(quantize, "faint_below", head_->owningGraph()->insertConstant(leastContrast(tensor)));
    }
  }

  // The function's own ops stay, and are given an empty tensor unless some sample needs them.
  void fuseTableWithFunction() const {
    Graph& graph = *head_->owningGraph();
    const WithInsertPoint guard(pattern_.table.back());
    const Arguments grid{{"scale", result_.params.scale}, {"zero_point", result_.params.zeroPoint}};
    Arguments arguments = grid;
    addOperand(arguments, record_.operands.front(), head_->input(0));
    Node* attempt =
        insertCall(graph, jq::try_table,
                   arguments.add({{"table", pattern_.entries}, {"quiet_below", pattern_.quietBelow}}));
    std::unordered_map<Value*, Value*> copies{{head_->input(0), attempt->output(1)}};
    const auto copyOf = [&](Value* value) { return copies.contains(value) ? copies.at(value) : value; };
    for (Node* node : pattern_.table)
      copies.emplace(node->output(), graph.insertNode(graph.createClone(node, copyOf))->output());
    replace(jq::mend_samples, Arguments(grid).add({{"q", attempt->output(0)},
                                                   {"exact", copies.at(pattern_.output)},
                                                   {"samples", attempt->output(2)}}));
  }

  void fuseFloatOutputLayer() const {
    Arguments arguments{{"weight", insertPackedWeights(head_).front()}};
    addActivation(arguments);
    if (pattern_.residual) arguments.add({{kResidual.tensor, usedValue(*pattern_.residual)}});
    if (schemeOf(head_) == Scheme::Dynamic) {
      replace(jq::linear_rows, arguments.take(head_->input(0)->node(), {"q", "row_params"}));
    } else {
      replace(record_.fp16Kernel, arguments.add({{"x", head_->input(0)}}));
    }
  }

  void fuseFollower() const {
    Arguments arguments = operandsAndEpilogue();
    const auto isFloat = [](Value* operand) { return operandFor(operand).params.scale == 0; };
    if (pattern_.quietBelow &&
        std::ranges::any_of(head_->inputs().slice(0, record_.operands.size()), isFloat))
      arguments.add({{"faint_below", leastContrast(result_.tensor)}});
    if (record_.absentArgument != nullptr) arguments.add({{record_.absentArgument, IValue()}});
    replace(record_.kernel, arguments.takeShared(head_, record_.kernel));
  }

  void fuseJoin() const {
    Node* list = argument(head_, "tensors")->node();
    std::vector<double> scales;
    std::vector<int64_t> zeroPoints;
    for (size_t i = 0; i < list->inputs().size(); ++i) {
      const auto [tensor, params] = operandAsGiven(list->input(i));
      list->replaceInput(i, tensor);
      scales.push_back(params.scale);
      zeroPoints.push_back(params.zeroPoint);
    }
    Arguments arguments{{"scales", scales},
                        {"zero_points", zeroPoints},
                        {"scale", result_.params.scale},
                        {"zero_point", result_.params.zeroPoint},
                        {"quiet_below", pattern_.quietBelow}};
    replace(record_.kernel, arguments.takeShared(head_, record_.kernel));
  }

  void fuseClamp() const {
    const QParams params = result_.params;
    const Bounds bounds = boundsOf(head_);
    if (bounds.min == 0.0 && !bounds.max)
      return replace(jq::relu, {{"q", input()}, {"zero_point", params.zeroPoint}});
    if (pattern_.quietBelow) return replace(jq::clamp, operandsAndEpilogue());
    const auto level = [&](double bound) -> int64_t {
      const double exact = std::nearbyint(bound / params.scale) + static_cast<double>(params.zeroPoint);
      return std::lrint(std::clamp(exact, 0.0, 255.0));
    };
    replace(aten::clamp, {{"self", input()},
                          {"min", level(bounds.min.value_or(-INFINITY))},
                          {"max", level(bounds.max.value_or(INFINITY))}});
  }

  const Pattern& pattern_;
  const OpRecord& record_;
  Node* head_;
  // What the fused op computes: the pattern's result, or that of the quantize op after it.
  Operand result_;
};

}  // namespace

void fusePatterns(const GraphPtr& graph, const Selection& selection) {
  std::unordered_set<const Node*> onBytes;
  for (const Pattern& pattern : selection.patterns) PatternFuser(pattern, selection).fuse(onBytes);
  for (Node* node : allNodes(graph)) {
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (node->input(i)->node()->kind() == jq::dequantize && readsOnlyShape({node, i}))
        node->replaceInput(i, operandFor(node->input(i)).tensor);
    }
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
