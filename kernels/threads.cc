#include "threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#if defined(__linux__)
#include <pthread.h>
#endif
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace trimtab {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A smaller share takes less time than handing it over.
constexpr Index kLeastWork = 250000;
// Waking a thread takes tens of microseconds, and XLA's own work between two calls of one update
// takes little longer. So a waiting thread polls for kBusy, then polls while it offers its core to
// any other thread, and after kAwake it sleeps.
constexpr auto kBusy = 10us, kAwake = 300us;
// A call that waits for a guest stays up for the step of a quick simulator.
constexpr auto kAwakeForGuest = 2ms;

std::atomic<int> thread_limit = 1, guests = 0;
thread_local bool in_share = false;

#if defined(__x86_64__)
using Mode = unsigned;
constexpr Mode kFlush = 0x8040;
Mode float_mode() { return _mm_getcsr(); }
void set_float_mode(Mode mode) { _mm_setcsr(mode); }
void pause() { _mm_pause(); }
#else
using Mode = std::uint64_t;
constexpr Mode kFlush = 1 << 24;
Mode float_mode() {
  Mode mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
void pause() { asm volatile("yield"); }
#endif

struct Job {
  void (*run)(const void*, Index);
  const void* body;
  Index share;

  std::exception_ptr operator()(bool shared) const {
    const Mode mode = float_mode();
    const bool was_in_share = std::exchange(in_share, in_share || shared);
    if ((mode & kFlush) != kFlush) set_float_mode(mode | kFlush);
    std::exception_ptr error;
    try {
      run(body, share);
    } catch (...) {
      error = std::current_exception();
    }
    if ((mode & kFlush) != kFlush) set_float_mode(mode);
    in_share = was_in_share;
    return error;
  }
};

// Waits for a condition on atomics. Whoever changes those rings.
class Bell {
 public:
  void ring() {
    if (sleepers_ > 0) {
      mutex_.lock();
      ++rings_;
      mutex_.unlock();
      rung_.notify_all();
    }
  }

  template <typename Ready>
  bool await(const Ready& ready, Clock::duration awake = kAwake,
             Clock::time_point deadline = Clock::time_point::max()) {
    auto start = Clock::now();
    while (!ready()) {
      const auto now = Clock::now();
      if (now > deadline) return false;
      if (now - start < awake && thread_limit > 1) {
        now - start < kBusy ? pause() : std::this_thread::yield();
        continue;
      }
      // A helper that wakes too late for one offer stays up for the next.
      std::unique_lock lock(mutex_);
      const unsigned seen = rings_;
      const auto woken = [&] { return ready() || rings_ != seen; };
      ++sleepers_;
      if (deadline == Clock::time_point::max()) {
        rung_.wait(lock, woken);
      } else {
        rung_.wait_until(lock, deadline, woken);
      }
      --sleepers_;
      start = Clock::now();
    }
    return true;
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable rung_;
  unsigned rings_ = 0;
};

class alignas(64) Helper {
 public:
  // Gives it a thread of its own.
  void start() {
    std::thread thread([this] {
      for (;;) {
        bell.await([&] { return is_offered(); });
        work();
      }
    });
#if defined(__linux__)
    pthread_setname_np(thread.native_handle(), "trimtab-kernels");
#endif
    thread.detach();
  }

  void offer(const Job& job) {
    job_ = job;
    announce(kOffered);
  }

  bool is_offered() const { return state_ == kOffered; }

  void work() {
    if (!take(kWorking)) return;
    error_ = job_(true);
    announce(kIdle);
  }

  // The caller does the job itself if the helper has not begun, as when it has no core.
  std::exception_ptr collect() {
    if (take(kIdle)) return job_(true);
    bell.await([&] { return state_ == kIdle; });
    return std::exchange(error_, nullptr);
  }

 private:
  enum State { kIdle, kOffered, kWorking };

  bool take(State next) {
    State offered = kOffered;
    return is_offered() && state_.compare_exchange_strong(offered, next);
  }

  void announce(State state) {
    state_ = state;
    bell.ring();
  }

  std::atomic<State> state_ = kIdle;
  Job job_ = {};
  std::exception_ptr error_;

 public:
  Bell bell;
};

struct Pool {
  std::mutex in_use;
  std::vector<std::unique_ptr<Helper>> helpers;
};

Pool& pool() {
  static Pool& only = *new Pool;  // Never destroyed: its threads sleep until the process ends.
  return only;
}

Helper& guest() {
  static Helper& only = *new Helper;
  return only;
}

}  // namespace

void expect_guests(int more) { guests += more; }

void wake_guests() { guest().bell.ring(); }

bool wait_until(const std::function<bool()>& done, std::chrono::milliseconds patience) {
  return guest().bell.await(done, kAwakeForGuest, Clock::now() + patience);
}

bool help_until(const std::function<bool()>& done, std::chrono::milliseconds patience) {
  const auto deadline = Clock::now() + patience;
  while (!done()) {
    if (Clock::now() > deadline) return false;
    guest().bell.await([&] { return guest().is_offered() || done(); }, kAwake, deadline);
    guest().work();
  }
  return true;
}

void set_threads(int threads) { thread_limit = std::max(threads, 1); }

Index shares_for(Index work) {
  return in_share ? 1 : std::clamp<Index>(work / kLeastWork, 1, thread_limit);
}

Range share_of(Index size, Index unit, Index share, Index shares) {
  const Index units = (size + unit - 1) / unit;
  const Index start = std::min(size, units * share / shares * unit);
  return {start, std::min(size, units * (share + 1) / shares * unit) - start};
}

void run_shares(Index shares, void (*run)(const void*, Index), const void* body) {
  std::exception_ptr error;
  const auto note = [&](std::exception_ptr raised) {
    if (raised) error = raised;
  };
  std::unique_lock lock(pool().in_use, std::defer_lock);
  if (shares > 1 && !in_share && lock.try_lock()) {
    auto& helpers = pool().helpers;
    const auto wanted = static_cast<std::size_t>(shares - 1);
    const std::size_t hosted = guests > 0;
    while (helpers.size() + hosted < wanted) helpers.emplace_back(new Helper)->start();
    const auto helper = [&](std::size_t i) {
      return i < hosted ? &guest() : &*helpers[i - hosted];
    };
    for (std::size_t i = 0; i < wanted; ++i) helper(i)->offer({run, body, Index(i + 1)});
    note(Job{run, body, 0}(true));
    for (std::size_t i = 0; i < wanted; ++i) note(helper(i)->collect());
  } else {  // The work is small, or another call has the helpers.
    for (Index share = 0; share < shares; ++share) note(Job{run, body, share}(shares > 1));
  }
  if (error) std::rethrow_exception(error);
}

void* scratch(Use use, Index bytes) {
  struct alignas(64) Line {
    unsigned char bytes[64];
  };
  thread_local std::vector<Line> memory[static_cast<int>(Use::kCount)];
  std::vector<Line>& lines = memory[static_cast<int>(use)];
  const std::size_t needed = static_cast<std::size_t>(bytes + 63) / 64;
  if (lines.size() < needed) lines = std::vector<Line>(needed);
  return lines.data();
}

}  // namespace trimtab
