#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"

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
  const Bounds bounds = pattern.activation != nullptr ? boundsOf(pattern.activation) : Bounds{};
  arguments.insert(arguments.end(), {IValue(bounds.min), IValue(bounds.max)});
  return quantizer != nullptr ? quantizer->output() : pattern.output;
}

void fuseStaticLayer(const Pattern& pattern) {
  Arguments arguments;
  appendInputs(arguments, pattern.head->input(0)->node(), 0);
  arguments.emplace_back(packedWeight(pattern.head));
  Value* result = appendEpilogue(arguments, pattern);
  if (pattern.residual) {
    Value* residual = usedValue(*pattern.residual);
    if (isDequantized(residual)) {
      appendInputs(arguments, residual->node(), 0);
    } else {
      arguments.emplace_back(residual);
    }
  }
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
  const auto inputs = pattern.head->inputs();
  const auto operands = inputs.slice(0, pattern.record->operands);
  if (!std::ranges::all_of(operands, isDequantized)) return;
  Arguments arguments;
  for (Value* operand : operands) appendInputs(arguments, operand->node(), 0);
  arguments.insert(arguments.end(), operands.end(), inputs.end() - pattern.record->droppedArguments);
  Value* result = appendEpilogue(arguments, pattern);
  replace(pattern, result, pattern.record->kernel, arguments);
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

void fusePassThrough(const Pattern& pattern) {
  Node* quantizer = outputQuantizer(pattern);
  if (quantizer == nullptr || !isDequantized(pattern.head->input(0))) return;
  Value* quantized = pattern.head->input(0)->node()->input(0);
  if (pattern.record->role == Role::Clamp) {
    fuseClamp(pattern, quantized, quantizer);
  } else if (pattern.record->kernel != nullptr) {
    Arguments arguments{quantized};
    appendInputs(arguments, pattern.head, 1);
    replace(pattern, quantizer->output(), pattern.record->kernel, arguments);
  } else {
    pattern.head->replaceInput(0, quantized);
    quantizer->output()->replaceAllUsesWith(pattern.output);
  }
}

}  // namespace

void fuse(const GraphPtr& graph) {
  for (const Pattern& pattern : matchPatterns(graph)) {
    if (pattern.record->role == Role::Follower) {
      fuseFollower(pattern);
    } else if (pattern.record->role != Role::Layer) {
      fusePassThrough(pattern);
    } else if (schemeOf(pattern.head) == Scheme::Static) {
      fuseStaticLayer(pattern);
    } else {
      fuseFloatOutputLayer(pattern);
    }
  }
  for (Node* node : allNodes(graph)) {
    if (hasRole(node, Role::Query) && isDequantized(node->input(0))) {
      node->replaceInput(0, node->input(0)->node()->input(0));
    }
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
