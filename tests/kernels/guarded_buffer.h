#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <new>
#include <random>
#include <span>

namespace jitquant::kernels {

// Zeroed memory that ends at an inaccessible page, so that one element too far is a crash. Unlike
// a sanitizer, this also catches masked and assembly accesses.
template <class T>
class GuardedBuffer : public std::span<T> {
 public:
  explicit GuardedBuffer(int64_t count) {
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t usable = (count * sizeof(T) + page - 1) / page * page;
    size_ = usable + page;
    mapping_ =
        static_cast<char*>(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (mapping_ == MAP_FAILED || mprotect(mapping_ + usable, page, PROT_NONE) != 0) throw std::bad_alloc();
    std::span<T>::operator=({reinterpret_cast<T*>(mapping_ + usable) - count, static_cast<size_t>(count)});
  }

  // With whole numbers in [low, high], times `unit`.
  GuardedBuffer(int64_t count, std::mt19937& random, int low, int high, T unit = 1) : GuardedBuffer(count) {
    std::uniform_int_distribution<int> values(low, high);
    for (T& value : *this) value = static_cast<T>(values(random)) * unit;
  }

  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { munmap(mapping_, size_); }

 private:
  char* mapping_;
  size_t size_;
};

}  // namespace jitquant::kernels
