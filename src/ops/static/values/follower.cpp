#include "ops/static/values/follower.h"

#include <numeric>

#include "ops/static/values/probes.h"
#include "ops/static/values/quantize.h"
#include "ops/static/values/samples.h"

namespace jitquant::ops {
namespace {

using c10::IValue;
using torch::jit::Stack;

struct GriddedTensor {
  // A sample that its grid did not fit has made it float.
  bool hasLeftGrid() const { return grid.exists() && isCpuTensorOf(tensor, at::kFloat); }

  at::Tensor tensor;
  Grid grid;
};
using GriddedTensors = c10::SmallVector<GriddedTensor, 2>;

// Where the tensors and their parameters stand among an operator's arguments.
class FollowerSignature {
 public:
  explicit FollowerSignature(const c10::FunctionSchema& schema)
      : name_(schema.name().substr(schema.name().rfind(':') + 1)),
        scale_(schema.argumentIndexWithName("scale").value_or(0)),
        count_(schema.arguments().size()) {
    const auto is = [&](size_t i, const c10::TypePtr& type) {
      const c10::TypePtr& own = schema.arguments()[i].type();
      return *own == *type || *own == *c10::ListType::create(type);
    };
    for (size_t i = 0; i + 2 < count_; ++i) {
      if (is(i, c10::TensorType::get()) && is(i + 1, c10::FloatType::get()) && is(i + 2, c10::IntType::get()))
        operands_.push_back(i);
    }
  }

  const char* name() const { return name_.c_str(); }
  size_t count() const { return count_; }

  GriddedTensors operandsOf(const Stack& arguments) const {
    GriddedTensors operands;
    const auto add = [&](const IValue& tensor, const IValue& scale, const IValue& zeroPoint) {
      operands.push_back(
          {tensor.toTensor(),
           {name(), "an input's scale", "an input's zero point", scale.toDouble(), zeroPoint.toInt()}});
    };
    for (const size_t i : operands_) {
      if (arguments[i].isTensor()) {
        add(arguments[i], arguments[i + 1], arguments[i + 2]);
        continue;
      }
      const auto tensors = arguments[i].toListRef(), scales = arguments[i + 1].toListRef(),
                 zeroPoints = arguments[i + 2].toListRef();
      TORCH_CHECK_VALUE(scales.size() == tensors.size() && zeroPoints.size() == tensors.size(),
                        "jitquant::", name_, ": scales and zero_points must have one element per tensor");
      for (size_t k = 0; k < tensors.size(); ++k) add(tensors[k], scales[k], zeroPoints[k]);
    }
    return operands;
  }

  Grid resultOf(const Stack& arguments) const {
    return {name(), "scale", "zero_point", arguments[scale_].toOptional<double>().value_or(0),
            arguments[scale_ + 1].toInt()};
  }

  Stack with(Stack arguments, const GriddedTensors& operands, bool isRounded) const {
    const auto* next = operands.begin();
    for (const size_t i : operands_) {
      if (arguments[i].isTensor()) {
        arguments[i] = next->tensor;
        arguments[i + 1] = static_cast<double>(next++->grid.scaleOrOne());
      } else {
        arguments[i] = c10::fmap(operands, [](const GriddedTensor& x) { return x.tensor; });
        arguments[i + 1] =
            c10::fmap(operands, [](const GriddedTensor& x) -> double { return x.grid.scaleOrOne(); });
      }
    }
    if (!isRounded) arguments[scale_] = IValue();
    return arguments;
  }

 private:
  std::string name_;
  std::vector<size_t> operands_;
  size_t scale_, count_;
};

// The samples of a result that some samples of an operand reach.
Samples reachedSamples(const Samples& samples, const at::Tensor& operand, const at::Tensor& result) {
  if (samples.empty() || (operand.dim() >= result.dim() && sampleCount(operand) == sampleCount(result)))
    return samples;
  Samples all(sampleCount(result));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// A sample whose operands lie on their grids, and whose result fits its own, gets the bits of the uint8 form.
// Any other gets those of the float form. So nothing depends on the dtype in which the batch arrives.
class FollowerKernel : public c10::OperatorKernel {
 public:
  FollowerKernel(const c10::FunctionSchema& schema, c10::KernelFunction kernel)
      : signature_(schema), kernel_(std::move(kernel)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    const double faintBelow = torch::jit::pop(*stack).toDouble();
    const auto quietBelow = torch::jit::pop(*stack).toOptional<double>();
    if (!quietBelow) return kernel_.callBoxed(op, keys, stack);
    const Stack arguments = torch::jit::pop(*stack, signature_.count());
    const auto call = [&](const GriddedTensors& operands, bool isRounded) {
      Stack own = signature_.with(arguments, operands, isRounded);
      kernel_.callBoxed(op, keys, &own);
      return own.back().toTensor();
    };
    stack->emplace_back(fitted(signature_.operandsOf(arguments), signature_.resultOf(arguments), *quietBelow,
                               faintBelow, call));
  }

 private:
  template <class Call>
  at::Tensor fitted(GriddedTensors operands, Grid grid, double quietBelow, double faintBelow,
                    const Call& call) const {
    GriddedTensors rounded = operands;
    for (GriddedTensor& x : rounded) {
      if (x.hasLeftGrid())
        x.tensor = quantizeTensor(signature_.name(), "an input", x.tensor, x.grid.scale, x.grid.zeroPoint);
    }
    at::Tensor result;
    Samples unusual;
    {
      const ClipWatch watch;
      result = call(rounded, /*isRounded=*/true);
      if (grid.exists())
        unusual = joined(misfitsOfResult(result, grid, quietBelow, watch),
                         faintSamples(result, faintBelow / grid.scale));
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      const GriddedTensor& x = operands[i];
      if (x.hasLeftGrid())
        unusual = joined(
            unusual, reachedSamples(samplesOffGrid(x.tensor, rounded[i].tensor, x.grid), x.tensor, result));
    }
    if (unusual.empty()) return result;

    for (GriddedTensor& x : operands) {
      if (x.grid.exists() && x.tensor.scalar_type() == at::kByte)
        x.tensor = dequantizeTensor(x.tensor, x.grid.scale, x.grid.zeroPoint);
    }
    return withExactSamples(result, grid, call(operands, /*isRounded=*/false), unusual);
  }

  FollowerSignature signature_;
  c10::KernelFunction kernel_;
};

}  // namespace

void defineFollowerKernel(torch::Library& library, const std::string& schema, c10::KernelFunction kernel) {
  const std::string extended =
      std::string(schema).insert(schema.rfind(')'), ", " JITQUANT_FOLLOWER_FITTING_SCHEMA);
  library.def(extended.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<FollowerKernel>(
                                    torch::schema(schema.c_str()), std::move(kernel))));
}

}  // namespace jitquant::ops
