// Shares a piece of work between the calling thread and a pool of helpers.
#pragma once

#include <chrono>
#include <functional>

#include "arithmetic.h"

namespace trimtab {

// The most threads that work on one call, the caller's included. It may change at any time.
void set_threads(int threads);

// Into how many shares to cut work of about this many multiply-adds. Inside a share, always one.
Index shares_for(Index work);

// Share `share` of `shares` of [0, size), cut at multiples of `unit`. It may be empty.
struct Range {
  Index start, size;
};
Range share_of(Index size, Index unit, Index share, Index shares);

void run_shares(Index shares, void (*run)(const void* body, Index share), const void* body);

// Calls body(share) for each share, with subnormal numbers flushed to zero as XLA has them. A share
// goes to the same thread each time, for its cache's sake, unless that thread is late.
template <typename Body>
void in_parallel(Index shares, const Body& body) {
  run_shares(
      shares, [](const void* it, Index share) { (*static_cast<const Body*>(it))(share); }, &body);
}

// Calls body(range) for ranges that cover [0, size).
template <typename Body>
void over_ranges(Index size, Index unit, Index work, const Body& body) {
  const Index units = (size + unit - 1) / unit, wanted = shares_for(work);
  const Index shares = wanted < units ? wanted : units;
  in_parallel(shares, [&](Index share) { body(share_of(size, unit, share, shares)); });
}

// A guest is a thread that waits for a call anyway, and meanwhile takes a helper's place. While any
// is expected, the first helper rests, so that there are no more threads than cores.
void expect_guests(int more);

// These two return whether `done` held in time. Whoever makes it hold calls wake_guests.
bool help_until(const std::function<bool()>& done, std::chrono::milliseconds patience);
bool wait_until(const std::function<bool()>& done, std::chrono::milliseconds patience);
void wake_guests();

}  // namespace trimtab
