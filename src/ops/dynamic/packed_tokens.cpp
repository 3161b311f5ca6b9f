#include "ops/dynamic/packed_tokens.h"

#include <torch/library.h>

#include <cstring>

#include "ops/runtime/parallel.h"
#include "ops/runtime/tensors.h"

namespace jitquant::ops {
namespace {

// A tensor seen as [batch, token, ...], with the elements of each token adjacent.
class TokenRows {
 public:
  // Copies `x` if its strides demand it.
  TokenRows(const at::Tensor& x, TokenDims dims) : tensor_(x.movedim({dims.batch, dims.token}, {0, 1})) {
    if (!tensor_.select(0, 0).select(0, 0).is_contiguous()) tensor_ = tensor_.contiguous();
  }

  // New memory for other numbers of the same tokens.
  TokenRows(const TokenRows& like, int64_t batch, int64_t tokens, TokenDims dims) {
    const bool isTransposed = dims.token < dims.batch;
    at::DimVector sizes(like.tensor_.sizes());
    sizes[0] = isTransposed ? tokens : batch;
    sizes[1] = isTransposed ? batch : tokens;
    tensor_ = emptyActivation(sizes, like.tensor_.scalar_type());
    if (isTransposed) tensor_ = tensor_.transpose(0, 1);
  }

  int64_t tokenBytes() const {
    return c10::multiply_integers(tensor_.sizes().slice(2)) * tensor_.element_size();
  }
  char* at(int64_t sample, int64_t token) const {
    const int64_t offset = sample * tensor_.stride(0) + token * tensor_.stride(1);
    return static_cast<char*>(const_cast<void*>(tensor_.const_data_ptr())) + offset * tensor_.element_size();
  }
  at::Tensor tensor(TokenDims dims) const { return tensor_.movedim({0, 1}, {dims.batch, dims.token}); }

 private:
  at::Tensor tensor_;
};

template <class Body>
void forEachKeptSample(const KeptTokens& kept, int64_t tokenBytes, const Body& body) {
  if (tokenBytes == 0) return;
  parallelRanges(kept.batch(), kept.length * tokenBytes * kCopyCost, 1, [&](Range samples) {
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) body(sample, kept.spans[sample]);
  });
}

void checkTokenDims(const char* op, const at::Tensor& x, TokenDims dims) {
  checkTensor(op, "x", x, {x.scalar_type()});
  TORCH_CHECK_VALUE(dims.batch < 0 && dims.token < 0 && dims.batch != dims.token, "jitquant::", op,
                    ": batch_dim is ", dims.batch, " and token_dim is ", dims.token,
                    ", but they must differ, and count from the end");
}

}  // namespace

KeptTokens::KeptTokens(const char* op, const at::Tensor& kept) {
  checkTensor(op, "kept", kept, {at::kBool});
  TORCH_CHECK_VALUE(kept.dim() == 2 && kept.numel() > 0, "jitquant::", op, ": kept has shape ", kept.sizes(),
                    ", but must be a matrix of samples by tokens. Pass the result of find_tokens.");
  const at::Tensor flags = kept.contiguous();
  length = flags.size(1);
  for (int64_t sample = 0; sample < flags.size(0); ++sample) {
    const bool *first = flags.const_data_ptr<bool>() + sample * length, *last = first + length;
    const bool *begin = std::find(first, last, true), *end = std::find(begin, last, false);
    TORCH_CHECK_VALUE(begin < end && std::find(end, last, true) == last, "jitquant::", op, ": row ", sample,
                      " of kept must hold one run of true. Pass the result of find_tokens.");
    spans.push_back({begin - first, end - first});
    starts.push_back(count);
    count += end - begin;
  }
}

at::Tensor packTokens(const at::Tensor& x, const KeptTokens& kept, TokenDims dims) {
  checkTokenDims("pack_tokens", x, dims);
  at::DimVector sizes(x.sizes());
  sizes.insert(sizes.begin(), std::max<int64_t>(-std::min(dims.batch, dims.token) - x.dim(), 0), 1);
  // What is the same for all tokens broadcasts as it is, and a number must not gain dimensions.
  if (sizes.end()[dims.batch] == 1 && sizes.end()[dims.token] == 1) return x;
  sizes.end()[dims.batch] = kept.batch();
  sizes.end()[dims.token] = kept.length;
  const TokenRows padded(x.expand(sizes), dims), packed(padded, 1, kept.count, dims);
  const int64_t bytes = padded.tokenBytes();
  forEachKeptSample(kept, bytes, [&](int64_t sample, Range span) {
    for (int64_t i = 0; i < span.size(); ++i)
      std::memcpy(packed.at(0, kept.starts[sample] + i), padded.at(sample, span.begin + i), bytes);
  });
  return packed.tensor(dims);
}

at::Tensor unpackTokens(const at::Tensor& x, const KeptTokens& kept, TokenDims dims,
                        std::optional<int64_t> limit) {
  checkTokenDims("unpack_tokens", x, dims);
  TORCH_CHECK_VALUE(x.size(dims.batch) == 1 && x.size(dims.token) == kept.count,
                    "jitquant::unpack_tokens: x has shape ", x.sizes(), ", but must be one sequence of the ",
                    kept.count, " tokens that are kept");
  const int64_t length = std::clamp<int64_t>(limit.value_or(kept.length), 0, kept.length);
  const TokenRows packed(x, dims), padded(packed, kept.batch(), length, dims);
  const int64_t bytes = padded.tokenBytes();
  forEachKeptSample(kept, bytes, [&](int64_t sample, Range span) {
    for (int64_t token = 0; token < length; ++token) {
      if (token < span.begin || token >= span.end) {
        std::memset(padded.at(sample, token), 0, bytes);
      } else {
        std::memcpy(padded.at(sample, token), packed.at(0, kept.starts[sample] + token - span.begin), bytes);
      }
    }
  });
  return padded.tensor(dims);
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("pack_tokens(Tensor(a) x, Tensor? kept, int batch_dim, int token_dim) -> Tensor(a)",
        [](const at::Tensor& x, const OptionalTensor& kept, int64_t batchDim, int64_t tokenDim) {
          return kept ? packTokens(x, {"pack_tokens", *kept}, {batchDim, tokenDim}) : x;
        });
  m.def(
      "unpack_tokens(Tensor(a) x, Tensor? kept, int batch_dim, int token_dim, int? limit=None) -> Tensor(a)",
      [](const at::Tensor& x, const OptionalTensor& kept, int64_t batchDim, int64_t tokenDim,
         std::optional<int64_t> limit) {
        return kept ? unpackTokens(x, {"unpack_tokens", *kept}, {batchDim, tokenDim}, limit) : x;
      });
}

}  // namespace jitquant::ops
