// Operators with which a converted graph tracks the layout that a tensor has in the float model.
//
// An order lists dimensions, outermost first and counted from the end, so that it survives
// broadcasting. Dimensions that it leaves out keep their place in a contiguous tensor.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "ops/runtime/layout.h"

namespace jitquant::ops {
namespace {

using Order = std::vector<int64_t>;

Order channelsLastOrder(int64_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), -rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

int64_t rankOf(at::IntArrayRef order) { return order.empty() ? 0 : -std::ranges::min(order); }

// Rearranges the places in `full` that hold the dimensions of `order`.
void impose(at::IntArrayRef order, Order& full) {
  Order sorted = order.vec();
  std::ranges::sort(sorted);
  TORCH_CHECK_VALUE(sorted.empty() || (sorted.back() < 0 && -sorted.front() <= std::ssize(full) &&
                                       std::ranges::adjacent_find(sorted) == sorted.end()),
                    "the order ", order, " must hold distinct negative dimensions of a tensor of rank ",
                    full.size());
  const int64_t* next = order.begin();
  for (int64_t& dim : full) {
    if (std::ranges::binary_search(sorted, dim)) dim = *next++;
  }
}

Order completed(at::IntArrayRef order, int64_t rank) {
  Order full(rank);
  std::iota(full.begin(), full.end(), -rank);
  impose(order, full);
  return full;
}

Order dimOrder(const at::Tensor& x) {
  if (x.suggest_memory_format() != at::MemoryFormat::Contiguous) return channelsLastOrder(x.dim());
  Order order;
  for (int64_t dim = -x.dim(); dim < 0; ++dim) {
    if (x.size(dim) > 1 && x.stride(dim) > 0) order.push_back(dim);
  }
  std::ranges::stable_sort(order, std::greater(), [&](int64_t dim) { return x.stride(dim); });
  return order;
}

// Of the result of a convolution or a pool.
Order memoryFormatOrder(at::IntArrayRef input) {
  const int64_t rank = std::ssize(input);
  return (rank == 4 || rank == 5) && input.equals(channelsLastOrder(rank)) ? input.vec() : Order();
}

// Of the result of a one-dimensional op that torch runs as a two-dimensional one.
Order rowFormatOrder(at::IntArrayRef input) {
  return rankOf(input) <= 3 && completed(input, 3) == channelsLastOrder(3) ? input.vec() : Order();
}

// A pad that adds nothing is a copy.
Order padOrder(at::IntArrayRef input, at::IntArrayRef amounts) {
  return std::ranges::all_of(amounts, [](int64_t amount) { return amount <= 0; }) ? input.vec()
                                                                                  : memoryFormatOrder(input);
}

// Of the result of a concatenation.
Order commonOrder(at::IntArrayRef first, at::IntArrayRef second) {
  return first.equals(second) ? first.vec() : Order();
}

// Without the dimensions in which `x` may be broadcast. A batch that is outermost stays, to give the rank.
Order significantOrder(const at::Tensor& x, at::IntArrayRef order) {
  Order dims = completed(order, x.dim());
  const int64_t batch = !dims.empty() && dims.front() == -x.dim() ? -x.dim() : 0;
  std::erase_if(dims, [&](int64_t dim) { return dim != batch && x.size(dim) == 1; });
  return dims;
}

// Of the result of an elementwise op. As aten does, this sorts the dimensions by insertion from the innermost
// on, and asks the second operand only about a pair that the first cannot order. A dimension that the first
// leaves out may have a size of 1 in both, so it does not stop another from moving past it.
Order mergeOrders(at::IntArrayRef first, at::IntArrayRef second) {
  const int64_t rank = std::max(rankOf(first), rankOf(second));
  const Order others = completed(second, rank);
  Order full = completed({}, rank);
  for (int64_t start = rank - 2; start >= 0; --start) {
    for (int64_t moving = start, inner = start + 1; inner < rank; ++inner) {
      const auto placeOf = [&](at::IntArrayRef order, int64_t i) {
        return std::find(order.begin(), order.end(), full[i]);
      };
      const bool firstDecides = placeOf(first, moving) != first.end() && placeOf(first, inner) != first.end();
      const at::IntArrayRef judge = firstDecides ? first : at::IntArrayRef(others);
      if (placeOf(judge, inner) < placeOf(judge, moving)) {
        std::swap(full[moving], full[inner]);
        moving = inner;
      } else if (firstDecides) {
        break;
      }
    }
  }
  return full;
}

at::Tensor restoreLayout(const at::Tensor& x, at::IntArrayRef order) {
  TORCH_CHECK_VALUE(x.is_cpu() && x.layout() == at::kStrided,
                    "jitquant::restore_layout: x must be a dense tensor on the CPU");
  Order dims = completed(order, x.dim());
  for (int64_t& dim : dims) dim += x.dim();
  return withDimOrder(x, dims);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("dim_order(Tensor x) -> int[]", dimOrder);
  m.def("memory_format_order(int[] input) -> int[]", memoryFormatOrder);
  m.def("row_format_order(int[] input) -> int[]", rowFormatOrder);
  m.def("pad_order(int[] input, int[] pad) -> int[]", padOrder);
  m.def("common_order(int[] first, int[] second) -> int[]", commonOrder);
  m.def("significant_order(Tensor x, int[] order) -> int[]", significantOrder);
  m.def("merge_orders(int[] first, int[] second) -> int[]", mergeOrders);
  m.def("restore_layout(Tensor(a) x, int[] order) -> Tensor(a)", restoreLayout);
}

}  // namespace jitquant::ops
