// The straight-through estimator: rounding passes gradients on, and clipping stops them.
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/training/fake_quantize.h"

namespace jitquant::ops::training {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kQuantizes = "quantizes";

template <class Signature>
auto findOperator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

const auto& roundingOperator() {
  static const auto op = findOperator<decltype(fakeQuantize)>("jitquant::fake_quantize");
  return op;
}

const auto& gradientOperator() {
  static const auto op = findOperator<decltype(fakeQuantizeBackward)>("jitquant::fake_quantize_backward");
  return op;
}

struct StraightThrough : torch::autograd::Function<StraightThrough> {
  static variable_list forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& scale,
                               const at::Tensor& zeroPoint, Axis axis, int64_t quantMin, int64_t quantMax,
                               bool quantizeBackward, const Switch& enabled) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    const auto [rounded, inside] =
        roundingOperator().call(x, scale, zeroPoint, axis, quantMin, quantMax, quantizeBackward, enabled);
    // The switch may change before the gradient arrives.
    context->save_for_backward({inside, quantizeBackward && enabled ? enabled->clone() : at::Tensor()});
    context->saved_data[kQuantizes] = quantizeBackward;
    context->mark_non_differentiable({inside});
    context->set_materialize_grads(false);
    return {rounded, inside};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    variable_list results(8);
    if (!gradients[0].defined()) return results;
    const variable_list saved = context->get_saved_variables();
    results[0] = gradientOperator().call(gradients[0], saved[0], context->saved_data[kQuantizes].toBool(),
                                         saved[1].defined() ? Switch(saved[1]) : std::nullopt);
    return results;
  }
};

// For gradients of gradients, which pass straight through the gradient's own rounding.
struct MaskedGradient : torch::autograd::Function<MaskedGradient> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& gradient, const at::Tensor& inside,
                            bool quantize, const Switch& enabled) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    context->save_for_backward({inside});
    return gradientOperator().call(gradient, inside, quantize, enabled);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const at::Tensor inside = context->get_saved_variables()[0];
    return {gradientOperator().call(gradients[0], inside, false, std::nullopt), {}, {}, {}};
  }
};

std::tuple<at::Tensor, at::Tensor> roundWithGradient(const at::Tensor& x, const at::Tensor& scale,
                                                     const at::Tensor& zeroPoint, Axis axis, int64_t quantMin,
                                                     int64_t quantMax, bool quantizeBackward,
                                                     const Switch& enabled) {
  const variable_list results =
      StraightThrough::apply(x, scale, zeroPoint, axis, quantMin, quantMax, quantizeBackward, enabled);
  return {results[0], results[1]};
}

at::Tensor maskWithGradient(const at::Tensor& gradient, const at::Tensor& inside, bool quantize,
                            const Switch& enabled) {
  return MaskedGradient::apply(gradient, inside, quantize, enabled);
}

// Both steps in one call, since for a small tensor the call costs more than the work.
at::Tensor observeAndFakeQuantize(const at::Tensor& x, const at::Tensor& minVal, const at::Tensor& maxVal,
                                  const at::Tensor& scale, const at::Tensor& zeroPoint, Axis axis,
                                  int64_t quantMin, int64_t quantMax,
                                  std::optional<int64_t> symmetricZeroPoint, std::optional<double> averaging,
                                  double eps, bool onlyFirst, const Switch& observes, bool quantizeBackward,
                                  const Switch& rounds) {
  static const auto observe = findOperator<decltype(observeRange)>("jitquant::observe_range");
  observe.call(x.detach(), minVal, maxVal, scale, zeroPoint, axis, quantMin, quantMax, symmetricZeroPoint,
               averaging, eps, onlyFirst, observes);
  return std::get<0>(
      roundingOperator().call(x, scale, zeroPoint, axis, quantMin, quantMax, quantizeBackward, rounds));
}

}  // namespace

TORCH_LIBRARY_IMPL(jitquant, Autograd, m) {
  m.impl("observe_range", torch::CppFunction::makeFallthrough());
  m.impl("fake_quantize", &roundWithGradient);
  m.impl("fake_quantize_backward", &maskWithGradient);
}

TORCH_LIBRARY_IMPL(jitquant, CompositeImplicitAutograd, m) {
  m.impl("observe_and_fake_quantize", &observeAndFakeQuantize);
}

}  // namespace jitquant::ops::training
