#include "ops/tensors.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <array>
#include <atomic>

namespace jitquant::ops {
namespace {

// A few freed blocks of one size. Slots are atomic, so any thread may free, and fork is safe.
template <size_t kBytes>
class Shelf {
 public:
  static c10::DataPtr take() {
    void* block = nullptr;
    for (size_t i = 0; i < slots_.size() && !block; ++i) block = slots_[i].exchange(nullptr);
    if (!block) block = c10::alloc_cpu(kBytes);
    return {block, block, &putBack, at::kCPU};
  }

 private:
  // Pushes the others down, so that the block most likely to be in cache is taken first.
  static void putBack(void* block) {
    for (size_t i = 0; i < slots_.size() && block; ++i) block = slots_[i].exchange(block);
    c10::free_cpu(block);
  }

  static inline std::array<std::atomic<void*>, 3> slots_{};
};

// malloc returns large blocks to the system when they are freed, and the next layer then pays a
// page fault for every page of its output. Reusing them holds at most 96 MB.
class ActivationAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes <= kSmallest / 2 || bytes > kLargest) return c10::GetCPUAllocator()->allocate(bytes);
    return takeFitting(bytes);
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  static constexpr size_t kSmallest = size_t{256} << 10;
  static constexpr size_t kLargest = size_t{16} << 20;

  template <size_t kBytes = kSmallest>
  static c10::DataPtr takeFitting(size_t bytes) {
    if constexpr (kBytes < kLargest) {
      if (bytes > kBytes) return takeFitting<2 * kBytes>(bytes);
    }
    return Shelf<kBytes>::take();
  }
};

}  // namespace

at::Tensor emptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) {
  // Never destroyed, since tensors that point to it can outlive static destructors.
  static auto* const allocator = new ActivationAllocator;
  return at::detail::empty_strided_generic(sizes, strides, allocator,
                                           c10::DispatchKeySet(c10::DispatchKey::CPU), dtype);
}

}  // namespace jitquant::ops
