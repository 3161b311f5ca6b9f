#include "ops/runtime/clip_watch.h"

#include <algorithm>
#include <utility>

namespace jitquant::ops {
namespace {

thread_local ClipWatch* currentWatch = nullptr;

}  // namespace

ClipWatch::ClipWatch() : outer_(std::exchange(currentWatch, this)) {}
ClipWatch::~ClipWatch() { currentWatch = outer_; }
ClipWatch* ClipWatch::current() { return currentWatch; }

void ClipWatch::cover(at::IntArrayRef sizes, at::IntArrayRef strides) {
  const bool hasSeveral = !sizes.empty() && sizes[0] > 1;
  target_.samples = hasSeveral ? sizes[0] : 1;
  target_.stride = hasSeveral ? std::max<int64_t>(strides[0], 1) : INT64_MAX;
  // An operator may write several tensors, as when it converts its input first.
  if (std::ssize(sums_) < target_.samples) sums_.resize(target_.samples);
  target_.sums = sums_.data();
}

void ClipWatch::setColumns(const uint8_t* firsts, const uint8_t* spans) {
  target_.firsts = firsts;
  target_.spans = spans;
}

}  // namespace jitquant::ops
