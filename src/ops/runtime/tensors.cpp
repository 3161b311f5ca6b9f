#include "ops/runtime/tensors.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>

#include "ops/runtime/scratch.h"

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
    if (block) c10::free_cpu(block);
  }

  alignas(64) static inline std::array<std::atomic<void*>, 3> slots_{};
};

// Allocators are never destroyed, since tensors that point to them can outlive static destructors.
template <c10::DataPtr (*kAllocate)(size_t)>
c10::Allocator* allocatorOf() {
  struct Allocator final : c10::Allocator {
    c10::DataPtr allocate(size_t bytes) override { return kAllocate(bytes); }
    void copy_data(void* target, const void* source, size_t bytes) const override {
      default_copy_data(target, source, bytes);
    }
  };
  static auto* const allocator = new Allocator;
  return allocator;
}

// malloc is slow to align a small block. It returns a large one to the system when it is freed, and the
// next layer then pays a page fault for every page of its output. Reusing blocks holds at most 96 MB.
c10::DataPtr allocateActivation(size_t bytes) {
  constexpr int kSmallest = 6, kLargest = 24;  // powers of two
  static constexpr auto kShelves = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&Shelf<size_t{1} << (kSmallest + kIndex)>::take...};
  }(std::make_integer_sequence<int, kLargest - kSmallest + 1>());
  if (!kReusesMemory || bytes == 0 || bytes > size_t{1} << kLargest)
    return c10::GetCPUAllocator()->allocate(bytes);
  return kShelves[std::bit_width((bytes - 1) >> kSmallest)]();
}

// Layers with few rows stream their weights, and would miss the TLB at every small page.
c10::DataPtr allocateWeight(size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  if (void* block = nullptr; bytes >= kHugePage && posix_memalign(&block, kHugePage, bytes) == 0) {
    madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    return {block, block, &std::free, at::kCPU};
  }
#endif
  return c10::GetCPUAllocator()->allocate(bytes);
}

constexpr c10::DispatchKeySet kCpu(c10::DispatchKey::CPU);

}  // namespace

at::Tensor emptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) {
  return at::detail::empty_strided_generic(sizes, strides, allocatorOf<allocateActivation>(), kCpu, dtype);
}

at::Tensor emptyActivation(at::IntArrayRef sizes, at::ScalarType dtype) {
  return at::detail::empty_generic(sizes, allocatorOf<allocateActivation>(), kCpu, dtype, std::nullopt);
}

at::Tensor emptyWeight(at::IntArrayRef sizes, at::ScalarType dtype) {
  return at::detail::empty_generic(sizes, allocatorOf<allocateWeight>(), kCpu, dtype, std::nullopt);
}

}  // namespace jitquant::ops
