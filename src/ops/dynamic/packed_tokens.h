// A padded batch as one sequence: the tokens that are kept of each sample, end to end.
#pragma once

#include <vector>

#include "ops/runtime/arguments.h"
#include "ops/runtime/work.h"

namespace jitquant::ops {

// The argument `kept`, checked: a bool matrix of samples by tokens, with one run of true in each row.
struct KeptTokens {
  KeptTokens(const char* op, const at::Tensor& kept);

  int64_t batch() const { return std::ssize(spans); }

  int64_t length = 0;  // of a padded sample
  int64_t count = 0;
  std::vector<Range> spans;     // by sample: its kept tokens
  std::vector<int64_t> starts;  // by sample: where they are in the packed sequence
};

// Both count from the end.
struct TokenDims {
  int64_t batch, token;
};

// In the memory of their results, the batch and the tokens are the outermost dimensions.
at::Tensor packTokens(const at::Tensor& x, const KeptTokens& kept, TokenDims dims);
// Gives zeros for the tokens that are not kept, and at most `limit` tokens of each sample.
at::Tensor unpackTokens(const at::Tensor& x, const KeptTokens& kept, TokenDims dims,
                        std::optional<int64_t> limit = {});

}  // namespace jitquant::ops
