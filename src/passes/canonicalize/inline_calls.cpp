#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/passes/shape_analysis.h>

#include <unordered_set>

#include "passes/canonicalize/interpolate_calls.h"
#include "passes/canonicalize/passes.h"
#include "passes/ir/annotations.h"

namespace jitquant::passes {
namespace {

using torch::jit::GraphFunction;

// prim nodes are left bare: torch gives their attributes meanings of its own.
void annotate(Node* node, Symbol key, const std::string& text) {
  if (!node->kind().is_prim() && !node->hasAttribute(key)) node->s_(key, text);
}

class Inliner {
 public:
  Inliner(Module module, bool forEvalMode) : module_(std::move(module)), forEvalMode_(forEvalMode) {}

  void flatten(GraphFunction& method) {
    if (!flattened_.insert(&method).second) return;
    const GraphPtr graph = method.graph();
    inlineBlock(graph->block(), "");
    // A traced graph's shapes hold for the example only.
    torch::jit::EraseShapeInformation(graph);
    size_t index = 0;
    for (Node* node : allNodes(graph))
      annotate(node, key::origin(), method.name() + ":" + std::to_string(index++));
  }

 private:
  // A block's nodes form a ring through its return node.
  void inlineBlock(Block* block, const std::string& path) {
    inlineRange(block->return_node(), block->return_node(), path);
  }

  // Both ends are excluded.
  void inlineRange(Node* before, const Node* after, const std::string& path) {
    Node* node = before->next();
    while (node != after) {
      Node* next = node->next();
      inlineNode(node, path);
      node = next;
    }
  }

  void inlineNode(Node* node, const std::string& path) {
    if (forEvalMode_ && foldTrainingFlag(module_, node)) return;
    if (forEvalMode_ && node->kind() == prim::If && constantNumber(node->input()))
      return inlineTakenBranch(node, path);
    annotate(node, key::path(), path);
    for (Block* block : node->blocks()) inlineBlock(block, path);
    if (node->kind() == prim::fork) {
      inlineFork(node, path);
    } else if (node->kind() == prim::CallFunction) {
      if (const auto* callee = torch::jit::tryToGraphFunction(node)) {
        inlineFunction(node, *callee, path);
      }
    } else if (node->kind() == prim::CallMethod) {
      inlineMethod(node, path);
    }
  }

  void inlineTakenBranch(Node* branch, const std::string& path) {
    Block* taken = branch->blocks()[constantNumber(branch->input()) != 0.0 ? 0 : 1];
    Node* before = branch->prev();
    while (taken->nodes().begin() != taken->nodes().end()) taken->nodes().front()->moveBefore(branch);
    inlineRange(before, branch, path);
    for (Value* result : branch->outputs()) result->replaceAllUsesWith(taken->outputs()[result->offset()]);
    branch->destroy();
  }

  void inlineFunction(Node* call, const GraphFunction& callee, const std::string& path) {
    if (!replaceInterpolateCall(call, callee.qualname()))
      return replaceCall(call, *callee.graph(), call->inputs().slice(1), path);
    annotate(call->prev(), key::path(), path);
    call->destroy();
  }

  void inlineMethod(Node* call, const std::string& callerPath) {
    const auto owner = findSubmodule(module_, call->input(0));
    if (!owner) {
      if (const auto* callee = torch::jit::tryToGraphFunction(call)) {
        replaceCall(call, *callee->graph(), call->inputs(), callerPath);
      }
      return;
    }
    // The instance says which class stands behind an interface.
    call->input(0)->setType(owner->module.type());
    GraphFunction& callee = toGraphFunction(owner->module.get_method(call->s(c10::attr::name)).function());
    if (owner->path.empty()) flatten(callee);
    replaceCall(call, *callee.graph(), call->inputs(), owner->path);
  }

  void replaceCall(Node* call, Graph& body, at::ArrayRef<Value*> arguments, const std::string& path) {
    const WithInsertPoint guard(call);
    Node* before = call->prev();
    const auto results = torch::jit::insertGraph(*call->owningGraph(), body, arguments);
    for (size_t i = 0; i < results.size(); ++i) call->output(i)->replaceAllUsesWith(results[i]);
    inlineRange(before, call, path);
    call->destroy();
  }

  // The body runs in line, where its layers can be matched. A future is still made if the program
  // does more with it than wait.
  void inlineFork(Node* fork, const std::string& path) {
    Graph& graph = *fork->owningGraph();
    const WithInsertPoint guard(fork);
    Node* before = fork->prev();
    Value* result = torch::jit::insertGraph(graph, *fork->g(c10::attr::Subgraph), fork->inputs()).front();
    const auto identity = std::make_shared<Graph>();
    identity->registerOutput(identity->addInput()->setType(result->type()));
    fork->g_(c10::attr::Subgraph, identity)->removeAllInputs();
    fork->addInput(result);
    inlineRange(before, fork, path);
    for (const Use& use : fork->output()->uses()) {
      if (use.user->kind() == aten::wait) use.user->output()->replaceAllUsesWith(fork->input());
    }
  }

  Module module_;
  bool forEvalMode_;
  std::unordered_set<GraphFunction*> flattened_;
};

}  // namespace

void inlineCalls(const Module& module, bool forEvalMode) {
  Inliner inliner(module, forEvalMode);
  for (GraphFunction* function : functionsOf(module)) inliner.flatten(*function);
}

}  // namespace jitquant::passes
