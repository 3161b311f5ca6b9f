#include "passes/canonicalize/interpolate_calls.h"

#include <torch/csrc/jit/ir/constants.h>

#include "passes/ir/calls.h"

namespace jitquant::passes {
namespace {

bool isUnset(const Value* flag) { return flag->mustBeNone() || constantNumber(flag) == 0.0; }

NamedValue forBothAxes(Graph& graph, Value* value) {
  if (value->mustBeNone()) return {IValue()};
  if (value->type()->kind() == c10::TypeKind::ListType) return {value};
  return {insertList(graph, {value, value})};
}

}  // namespace

bool replaceInterpolateCall(Node* call, const c10::QualifiedName& callee) {
  if (callee.name() != "interpolate" || !callee.prefix().starts_with("__torch__.torch.nn.functional"))
    return false;
  if (call->inputs().size() != 8 || !isUnset(call->input(6)) || !isUnset(call->input(7))) return false;
  Value *x = call->input(1), *size = call->input(2), *factor = call->input(3), *alignCorners = call->input(5);
  const Value* given = size->mustBeNone() ? factor : size;
  if (size->mustBeNone() == factor->mustBeNone() || given->type()->kind() == c10::TypeKind::OptionalType)
    return false;

  Graph& graph = *call->owningGraph();
  const WithInsertPoint guard(call);
  const auto mode = torch::jit::constant_as<std::string>(call->input(4));
  const auto plain = [](Value* value) {
    return value->mustBeNone() ? NamedValue(IValue()) : NamedValue(value);
  };
  Value* result = nullptr;
  if (mode == "nearest" && alignCorners->mustBeNone()) {
    result =
        insertAten(graph, kInterpolate, {x, plain(size), plain(factor), IValue("nearest"), IValue(), false});
  } else if (mode == "bilinear" && (alignCorners->mustBeNone() || constantNumber(alignCorners))) {
    result = insertAten(graph, aten::upsample_bilinear2d,
                        {x, forBothAxes(graph, size), !isUnset(alignCorners), forBothAxes(graph, factor)});
  } else {
    return false;
  }
  result->node()->setSourceRange(call->sourceRange());
  call->output()->replaceAllUsesWith(result);
  return true;
}

}  // namespace jitquant::passes
