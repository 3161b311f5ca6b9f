// The plans with float results, run by parts into the caller's memory.
#include "ops/dynamic/attention_plan.h"
#include "ops/dynamic/embedding.h"
#include "ops/dynamic/layer_norm.h"
#include "ops/dynamic/linear_fp16.h"
#include "ops/dynamic/linear_gated.h"
#include "ops/plan_test.h"

namespace jitquant::ops {
namespace {

class DynamicPlans : public PlanTest {};

TEST_F(DynamicPlans, RowsAndTheLayersThatTakeThem) {
  const at::Tensor x = at::randn({3, 5, 70}), residual = at::randn({3, 5, 200}),
                   params = at::empty({3, 5, 2});
  const FloatRows rows("plan", "x", x);
  const kernels::RowTransform rotation{.rotate = true};
  const at::Tensor q = runByParts(QuantizeRowsPlan(x.sizes()),
                                  {rows, rotation, static_cast<kernels::RowParams*>(params.data_ptr())});
  EXPECT_TRUE(isSame(q, callOperator("quantize_rows", {x, true})));
  const QuantizedRows quantized = QuantizedTensor("plan", q, params).rows;
  EXPECT_TRUE(isSame(runByParts(DequantizeRowsPlan(x.sizes()), quantized),
                     callOperator("dequantize_rows", {q, params})));
  EXPECT_TRUE(isSame(runByParts(RotatePlan(x.sizes()), rows), callOperator("rotate", {x})));

  const auto up = randomLinear(200, 70), down = randomLinear(9, 200);
  const FloatEpilogue epilogue{kernels::Activation::gelu, residual.const_data_ptr<float>()};
  const at::Tensor expected = callOperator("linear_dynamic", {x, up, true, {}, {}, "gelu", residual});
  EXPECT_TRUE(isSame(runByParts(RowLinearPlan(*up, x.sizes()), {quantized, epilogue}), expected));
  EXPECT_TRUE(isSame(runByParts(DynamicLinearPlan(*up, x.sizes()), {rows, rotation, epilogue}), expected));
  EXPECT_TRUE(isSame(runByParts(FeedForwardPlan(*up, *down, x.sizes()),
                                {quantized, kernels::Activation::relu, rotation, {}}),
                     callOperator("feed_forward", {q, params, up, "relu", true, {}, {}, down})));
}

TEST_F(DynamicPlans, GatedLinear) {
  const at::Tensor x = at::randn({2, 7, 30}), gate = at::rand({2, 30, 1});
  const auto weight = randomLinear(20, 30);
  const GatedLinearPlan::Operands operands{
      FloatRows("plan", "x", x), {.gate = gate.const_data_ptr<float>()}, {}};
  EXPECT_TRUE(isSame(runByParts(GatedLinearPlan(*weight, x.sizes(), 7), operands),
                     callOperator("linear_gated", {x.transpose(1, 2), gate, 1, weight})));
}

TEST_F(DynamicPlans, Fp16LinearAndLayerNorm) {
  const at::Tensor x = at::randn({11, 30}), bias = at::randn({30});
  const FloatRows rows("plan", "x", x);
  const auto weight = c10::make_intrusive<PackedLinearFp16>(at::randn({200, 30}), std::nullopt);
  EXPECT_TRUE(isSame(runByParts(Fp16LinearPlan(*weight, x.sizes()), {rows, {}}),
                     callOperator("linear_fp16", {x, weight})));
  EXPECT_TRUE(
      isSame(runByParts(LayerNormPlan(x.sizes()), {rows, rows, nullptr, bias.const_data_ptr<float>(), 1e-5F}),
             callOperator("layer_norm", {x, x, {}, bias, 1e-5})));
}

TEST_F(DynamicPlans, Attention) {
  const at::Tensor x = at::randn({1, 2, 60, 16});
  const Heads heads(x.const_data_ptr(), x.sizes(), x.strides());
  for (const bool int8 : {false, true}) {
    EXPECT_TRUE(isSame(runByParts(AttentionPlan(TensorSpec::of(x), 60, 16, false, int8),
                                  {heads, heads, heads, {}, {}, 0.25F}),
                       callOperator("attention", {x, x, x}, {{"allow_int8", int8}})));
  }
}

TEST_F(DynamicPlans, PackedAttention) {
  const at::Tensor kept = at::arange(60).lt(at::tensor(ints({3, 60, 30})).unsqueeze(1));
  const at::Tensor x = at::randn({1, 2, 93, 16}), mask = kept.view({3, 1, 1, 60});
  const Heads heads(x.const_data_ptr(), x.sizes(), x.strides()),
      keep(mask.const_data_ptr(), mask.sizes(), mask.strides());
  EXPECT_TRUE(isSame(runByParts(PackedAttentionPlan(TensorSpec::of(x), {"attention", kept}, true, 16, true),
                                {heads, heads, heads, {}, keep, 0.25F}),
                     callOperator("attention", {x, x, x, mask}, {{"allow_int8", true}, {"kept", kept}})));
}

TEST_F(DynamicPlans, Embeddings) {
  const auto weight = randomLinear(20, 9);
  const at::Tensor indices = at::randint(20, {12}, at::kLong), bounds = at::tensor(ints({0, 5, 5, 12}));
  const auto readRow = [&](int64_t index, float* output) { weight->readRow(index, output); };
  EXPECT_TRUE(isSame(runByParts(LookupPlan(indices.sizes(), 9), {indices.const_data_ptr<int64_t>(), readRow}),
                     callOperator("embedding_tied", {weight, indices, false})));
  const auto table = PackedEmbedding::quantize(at::randn({20, 9}), 4);
  EXPECT_TRUE(
      isSame(runByParts(BagPlan(*table, 3, 12, BagPlan::Mode::mean, -1),
                        {indices.const_data_ptr<int64_t>(), bounds.const_data_ptr<int64_t>(), nullptr}),
             callOperator("embedding_bag", {table, indices, bounds, 1, {}, true})));
}

}  // namespace
}  // namespace jitquant::ops
