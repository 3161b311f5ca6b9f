// Threads that go through many short phases together, which at::parallel_for cannot express.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>

namespace jitquant::ops {

class TeamMember {
 public:
  // Runs body(member) on up to `size` of torch's threads. The body must not throw.
  template <class Body>
  static void runTeam(int64_t size, Body body) {
    alignas(64) std::atomic<int64_t> arrivals{0};
    if (size == 1) return body(TeamMember(0, 1, arrivals));
#ifdef _OPENMP
    // The whole pool starts, since OpenMP ends the threads that a smaller team leaves out.
#pragma omp parallel
    {
      const int64_t members = std::min<int64_t>(size, omp_get_num_threads()), index = omp_get_thread_num();
      if (index < members) body(TeamMember(index, members, arrivals));
    }
#else
    // torch's other thread pool does not promise that the members would run at the same time.
    body(TeamMember(0, 1, arrivals));
#endif
  }

  // Returns once every member has called it. OpenMP's own barrier costs a system call each time.
  void waitForAll() {
    constexpr int64_t kSpinsBeforeYielding = 1 << 14;
    if (size == 1) return;
    expected_ += size;
    arrivals_.fetch_add(1, std::memory_order_release);
    for (int64_t spins = 0; arrivals_.load(std::memory_order_acquire) < expected_; ++spins)
      if (spins >= kSpinsBeforeYielding) std::this_thread::yield();
  }

  const int64_t index, size;

 private:
  TeamMember(int64_t index, int64_t size, std::atomic<int64_t>& arrivals)
      : index(index), size(size), arrivals_(arrivals) {}

  std::atomic<int64_t>& arrivals_;
  int64_t expected_ = 0;
};

}  // namespace jitquant::ops
