// The operators have no gradients, and a uint8 tensor cannot even tell autograd that one is missing. So a
// converted method passes what it computes with them through refuse_gradients, along with its own inputs.
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace jitquant::ops {
namespace {

using torch::autograd::variable_list;

constexpr const char* kNoGradients =
    "jitquant: a converted model has no gradients, since its quantized layers have none. Detach its inputs "
    "or "
    "its results, or use the float model, or one from prepare_qat_jit.";

struct QuantizedModel : torch::autograd::Function<QuantizedModel> {
  // The result is no input to autograd, which would forbid writes to an alias of it.
  static at::Tensor forward(torch::autograd::AutogradContext* /*context*/, at::TensorList /*sources*/,
                            const at::Tensor* result) {
    return result->tensor_data();
  }

  static variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                const variable_list& /*gradients*/) {
    TORCH_CHECK(false, kNoGradients);
  }
};

// Forward-mode gradients are refused at once.
void findDifferentiable(const c10::IValue& value, variable_list& found) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return;
    TORCH_CHECK(!tensor._fw_grad(/*level=*/0).defined(), kNoGradients);
    if (tensor.requires_grad() && c10::GradMode::is_enabled()) found.push_back(tensor);
  } else if (value.isTuple()) {
    for (const c10::IValue& part : value.toTupleRef().elements()) findDifferentiable(part, found);
  } else if (value.isList()) {
    for (const c10::IValue& part : value.toListRef()) findDifferentiable(part, found);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) findDifferentiable(entry.value(), found);
  } else if (value.isObject()) {
    for (const c10::IValue& part : value.toObjectRef().slots()) findDifferentiable(part, found);
  }
}

// A container that can change is changed in place, since the model may hold it elsewhere too.
c10::IValue withRefusal(const c10::IValue& value, at::TensorList sources) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    const bool mayHaveGradient = tensor.defined() && (tensor.is_floating_point() || tensor.is_complex());
    return mayHaveGradient ? QuantizedModel::apply(sources, &tensor) : tensor;
  }
  if (value.isTuple()) {
    std::vector<c10::IValue> parts;
    for (const c10::IValue& part : value.toTupleRef().elements()) parts.push_back(withRefusal(part, sources));
    return c10::ivalue::Tuple::createNamed(std::move(parts), value.toTupleRef().type());
  }
  if (value.isList()) {
    const c10::List<c10::IValue> list = value.toList();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, withRefusal(list.get(i), sources));
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) entry.setValue(withRefusal(entry.value(), sources));
  } else if (value.isObject() && !value.isModule()) {
    c10::ivalue::Object& object = value.toObjectRef();
    for (size_t i = 0; i < object.slots().size(); ++i)
      object.setSlot(i, withRefusal(object.getSlot(i), sources));
  }
  return value;
}

void refuseGradients(const c10::OperatorHandle& /*op*/, torch::jit::Stack* stack) {
  variable_list sources;
  findDifferentiable(stack->back(), sources);
  stack->pop_back();
  if (!sources.empty()) stack->back() = withRefusal(stack->back(), sources);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def(torch::schema("refuse_gradients(t(a) value, Any sources) -> t(a)", /*allow_typevars=*/true),
        torch::CppFunction::makeFromBoxedFunction<&refuseGradients>());
}

}  // namespace jitquant::ops
