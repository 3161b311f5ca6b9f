#include "passes/quantize/passes.h"

namespace jitquant::passes {
namespace {

Value* insertLayoutStep(Graph& graph, const LayoutStep& step, const std::vector<Value*>& results) {
  const WithInsertPoint guard(step.before);
  if (step.op == prim::Constant) return graph.insertConstant(step.dims);
  const Overloaded valueOf{[&](LayoutStep::Result result) { return results[result.step]; },
                           [](const Use& use) { return usedValue(use); }, [](Value* value) { return value; }};
  Arguments arguments;
  for (const auto& [name, input] : step.inputs) arguments.add({{name, std::visit(valueOf, input)}});
  return insertCall(graph, step.op, arguments)->output();
}

}  // namespace

void restoreLayouts(const GraphPtr& graph, Selection& selection) {
  std::vector<Value*> results(selection.layouts.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const LayoutStep& step = selection.layouts[i];
    if (step.before == nullptr) continue;
    Value* result = results[i] = insertLayoutStep(*graph, step, results);
    if (step.op != jq::restore_layout) continue;
    for (const Use& use : step.readers) use.user->replaceInput(use.offset, result);
    const auto int8 = selection.int8Values.find(argument(result->node(), "x"));
    if (int8 == selection.int8Values.end()) continue;
    selection.int8Values.emplace(result, QParams(int8->second));
    selection.patterns.push_back({result->node(), findRecord(result->node()), result});
  }
}

}  // namespace jitquant::passes
