// The shape that operators share: check the arguments, make a plan, allocate, and run its parts in parallel.
//
// A plan is a plain value, made from checked settings, shapes and packed weights. It has seen no activations
// and no scales of them, so one plan serves any number of runs. Beside what Plan has, each defines
//
//   struct Operands;  // pointers, scales and zero points, which it does not own
//   void run(const Operands& operands, void* output, Part part) const;
//
// `run` computes a non-empty part of work() on the calling thread. `output` points to the
// start of memory laid out as output() says. It checks nothing, makes no tensor and starts no thread, so any
// number of threads may run parts at once. A plan that rounds floats to bytes returns a bool: false if it met
// a NaN or an infinity. An operator whose steps must wait for one another has a plan for each.
#pragma once

#include <concepts>

#include "ops/runtime/arguments.h"
#include "ops/runtime/clip_watch.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/tensor_spec.h"

namespace jitquant::ops {

class Plan {
 public:
  const TensorSpec& output() const { return output_; }
  const Work& work() const { return work_; }

 protected:
  explicit Plan(const TensorSpec& output) : output_(output) { output_.checkAddressable(); }

  TensorSpec output_;
  Work work_;
};

template <class P, class Result>
concept PlanReturning =
    std::derived_from<P, Plan> &&
    requires(const P& plan, const typename P::Operands& operands, void* output, Part part) {
      { plan.run(operands, output, part) } -> std::same_as<Result>;
    };

template <PlanReturning<void> P>
void runInParallel(const P& plan, const typename P::Operands& operands, void* output) {
  forEachPart(plan.work(), [&](Part part) { plan.run(operands, output, part); });
}

inline at::Tensor allocateResult(const TensorSpec& output) {
  ClipWatch* watch = output.dtype == at::kByte ? ClipWatch::current() : nullptr;
  if (watch != nullptr) watch->cover(output.sizes, output.strides);
  return output.allocate();
}

// What is left of an operator once it has its plan.
template <PlanReturning<void> P>
at::Tensor execute(const P& plan, const typename P::Operands& operands) {
  at::Tensor output = allocateResult(plan.output());
  runInParallel(plan, operands, output.mutable_data_ptr());
  return output;
}

// `name` is what the error blames for a NaN or an infinity.
template <PlanReturning<bool> P>
at::Tensor execute(const P& plan, const typename P::Operands& operands, const char* op, const char* name) {
  at::Tensor output = allocateResult(plan.output());
  void* data = output.mutable_data_ptr();
  forEachPart(plan.work(), [&](Part part) { checkFinite(op, name, plan.run(operands, data, part)); });
  return output;
}

}  // namespace jitquant::ops
