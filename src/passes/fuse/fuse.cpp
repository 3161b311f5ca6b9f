#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "passes/passes.h"
#include "passes/selection/patterns.h"
#include "passes/selection/tables.h"

namespace jitquant::passes {
namespace {

using Arguments = std::vector<NamedValue>;

bool isDequantized(const Value* value) { return is(value->node(), "jitquant::dequantize"); }

// The quantize op that is the only user of the pattern's result.
Node* outputQuantizer(const Pattern& pattern) {
  Node* user = soleUser(pattern.output);
  return user != nullptr && is(user, "jitquant::quantize") ? user : nullptr;
}

// layer(x, widen(unpack(packed)), ...)
Value* packedWeight(Node* layer) { return layer->input(1)->node()->input(0)->node()->input(); }

// The fused op runs where its last operand is ready.
Node* position(const Pattern& pattern) { return pattern.residual ? pattern.residual->user : pattern.head; }

void replace(const Pattern& pattern, Value* replaced, const std::string& op, const Arguments& arguments) {
  const WithInsertPoint guard(position(pattern));
  Node* fused = insertCall(*replaced->owningGraph(), op, arguments);
  fused->setSourceRange(pattern.head->sourceRange());
  replaced->replaceAllUsesWith(fused->output());
}

// Constants are repeated as numbers, since their nodes may stand after the fused op.
QParams paramsOfQuantizer(Node* node) {
  return {constantNumber(node->input(1)).value_or(1),
          std::lround(constantNumber(node->input(2)).value_or(0))};
}

// Appends scale, zero point, min and max. Returns the value that the fused op then computes.
Value* appendEpilogue(Arguments& arguments, const Pattern& pattern) {
  Node* quantizer = outputQuantizer(pattern);
  if (quantizer != nullptr) {
    const QParams params = paramsOfQuantizer(quantizer);
    arguments.insert(arguments.end(), {params.scale, params.zeroPoint});
  } else {
    arguments.insert(arguments.end(), {IValue(), 0});
  }
  const Bounds bounds = pattern.clamp != nullptr ? boundsOf(pattern.clamp) : Bounds{};
  arguments.insert(arguments.end(), {IValue(bounds.min), IValue(bounds.max)});
  return quantizer != nullptr ? quantizer->output() : pattern.output;
}

// Appends a tensor that may be quantized or not, with its scale and zero point.
void appendOperand(Arguments& arguments, Value* operand) {
  if (isDequantized(operand)) {
    appendInputs(arguments, operand->node(), 0);
  } else {
    arguments.insert(arguments.end(), {operand, 1.0, 0});
  }
}

void appendActivation(Arguments& arguments, Node* activation) {
  const auto alpha = activation->inputs().size() > 1 ? constantNumber(activation->input(1)) : std::nullopt;
  arguments.insert(arguments.end(), {IValue(findRecord(activation)->staticActivation), alpha.value_or(0)});
}

void appendOtherArguments(Arguments& arguments, const Pattern& pattern) {
  const auto& names = pattern.record->arguments;
  if (!names) return appendInputs(arguments, pattern.head, pattern.record->operands);
  for (const char* name : *names) arguments.emplace_back(pattern.head->namedInput(name));
}

void fuseStaticLayer(const Pattern& pattern) {
  Arguments arguments;
  appendInputs(arguments, pattern.head->input(0)->node(), 0);
  arguments.emplace_back(packedWeight(pattern.head));
  Value* result = appendEpilogue(arguments, pattern);
  if (pattern.residual) {
    appendOperand(arguments, usedValue(*pattern.residual));
  } else {
    arguments.insert(arguments.end(), {IValue(), 1.0, 0});
  }
  if (pattern.activation != nullptr) appendActivation(arguments, pattern.activation);
  if (pattern.gains != nullptr) arguments.emplace_back(IValue(constantTensor(pattern.gains->input(1))));
  replace(pattern, result, pattern.record->kernel, arguments);
}

void fuseFloatOutputLayer(const Pattern& pattern) {
  const bool isDynamic = schemeOf(pattern.head) == Scheme::Dynamic;
  Arguments arguments;
  if (isDynamic) {
    appendInputs(arguments, pattern.head->input(0)->node(), 0);
  } else {
    arguments.emplace_back(pattern.head->input(0));
  }
  arguments.emplace_back(packedWeight(pattern.head));
  arguments.emplace_back(
      IValue(pattern.activation != nullptr ? findRecord(pattern.activation)->activation : "none"));
  if (pattern.residual) arguments.emplace_back(usedValue(*pattern.residual));
  replace(pattern, pattern.output, std::string(pattern.record->kernel) + (isDynamic ? "_rows" : "_fp16"),
          arguments);
}

void fuseFollower(const Pattern& pattern) {
  const OpRecord& record = *pattern.record;
  const auto operands = pattern.head->inputs().slice(0, record.operands);
  const bool isInt8 = record.reads == Reads::Int8 ? std::ranges::all_of(operands, isDequantized)
                                                  : outputQuantizer(pattern) != nullptr;
  if (staysFloat(pattern.head) || (!isInt8 && !(record.servesFloats && pattern.followsStaticLayer))) return;
  Arguments arguments;
  for (Value* operand : operands) appendOperand(arguments, operand);
  appendOtherArguments(arguments, pattern);
  Value* result = appendEpilogue(arguments, pattern);
  if (pattern.activation != nullptr) appendActivation(arguments, pattern.activation);
  replace(pattern, result, record.kernel, arguments);
}

void fuseTable(const Pattern& pattern) {
  Node *source = pattern.head->input(0)->node(), *quantizer = outputQuantizer(pattern);
  if (quantizer == nullptr || !isDequantized(pattern.head->input(0))) return;
  if (const auto table =
          computeTable(pattern.table, paramsOfQuantizer(source), paramsOfQuantizer(quantizer))) {
    replace(pattern, quantizer->output(), pattern.record->kernel, {source->input(0), IValue(*table)});
  }
}

void fuseJoin(const Pattern& pattern) {
  Node *list = pattern.head->input(0)->node(), *quantizer = outputQuantizer(pattern);
  // No later pass clears the annotations of a prim node.
  for (const Symbol name : list->attributeNames()) list->removeAttribute(name);
  if (quantizer == nullptr || staysFloat(pattern.head)) return;
  std::vector<double> scales;
  std::vector<int64_t> zeroPoints;
  for (size_t i = 0; i < list->inputs().size(); ++i) {
    Node* source = list->input(i)->node();
    const bool isInt8 = isDequantized(list->input(i));
    const QParams params = isInt8 ? paramsOfQuantizer(source) : QParams{1, 0};
    scales.push_back(params.scale);
    zeroPoints.push_back(params.zeroPoint);
    if (isInt8) list->replaceInput(i, source->input(0));
  }
  const auto [scale, zeroPoint] = paramsOfQuantizer(quantizer);
  replace(pattern, quantizer->output(), pattern.record->kernel,
          {list->output(), IValue(scales), IValue(zeroPoints), pattern.head->input(1), scale, zeroPoint});
}

void fuseClamp(const Pattern& pattern, Value* quantized, Node* quantizer) {
  const auto [scale, zeroPoint] = paramsOfQuantizer(quantizer);
  const Bounds bounds = boundsOf(pattern.head);
  if (bounds.min == 0.0 && !bounds.max) {
    replace(pattern, quantizer->output(), "jitquant::relu", {quantized, zeroPoint});
    return;
  }
  const auto level = [&](double bound) {
    return std::lrint(std::clamp(std::nearbyint(bound / scale) + static_cast<double>(zeroPoint), 0.0, 255.0));
  };
  replace(pattern, quantizer->output(), "aten::clamp",
          {quantized, level(bounds.min.value_or(-INFINITY)), level(bounds.max.value_or(INFINITY))});
}

// `onBytes` holds the ops that have been given uint8, for their further pieces.
void fusePassThrough(const Pattern& pattern, std::unordered_set<const Node*>& onBytes) {
  Node* quantizer = outputQuantizer(pattern);
  if (quantizer == nullptr) return;
  if (onBytes.contains(pattern.head)) return quantizer->output()->replaceAllUsesWith(pattern.output);
  if (!isDequantized(pattern.head->input(0))) return;
  Value* quantized = pattern.head->input(0)->node()->input(0);
  if (pattern.record->role == Role::Clamp) {
    fuseClamp(pattern, quantized, quantizer);
  } else if (pattern.record->kernel != nullptr) {
    Arguments arguments{quantized};
    if (pattern.record->takesZeroPoint) arguments.emplace_back(paramsOfQuantizer(quantizer).zeroPoint);
    appendOtherArguments(arguments, pattern);
    replace(pattern, quantizer->output(), pattern.record->kernel, arguments);
  } else {
    onBytes.insert(pattern.head);
    pattern.head->replaceInput(0, quantized);
    quantizer->output()->replaceAllUsesWith(pattern.output);
  }
}

}  // namespace

void fuse(const GraphPtr& graph) {
  std::unordered_set<const Node*> onBytes;
  for (const Pattern& pattern : matchPatterns(graph)) {
    if (!pattern.table.empty()) {
      fuseTable(pattern);
    } else if (pattern.record->role == Role::Join) {
      fuseJoin(pattern);
    } else if (pattern.record->role == Role::Follower) {
      fuseFollower(pattern);
    } else if (pattern.record->role != Role::Layer) {
      fusePassThrough(pattern, onBytes);
    } else if (schemeOf(pattern.head) == Scheme::Static) {
      fuseStaticLayer(pattern);
    } else {
      fuseFloatOutputLayer(pattern);
    }
  }
  for (Node* node : allNodes(graph)) {
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (isDequantized(node->input(i)) && readsOnlyShape({node, i}))
        node->replaceInput(i, node->input(i)->node()->input(0));
    }
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
