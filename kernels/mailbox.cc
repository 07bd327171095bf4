#include "mailbox.h"

#include <algorithm>
#include <cstring>

#include "arrays.h"
#include "threads.h"

namespace trimtab {
namespace {

using namespace std::chrono_literals;

// XLA may have moved the call to a thread of its own, which others then lack. So it is not long.
constexpr auto kIdle = 10ms;
constexpr auto kPatience = 50ms;

}  // namespace

Mailbox::~Mailbox() {
  if (open_) expect_guests(-1);
}

bool Mailbox::post(Bytes message) {
  const auto* start = static_cast<const unsigned char*>(message.data);
  std::unique_lock lock(mutex_);
  messages_.emplace_back(start, start + message.size);
  const bool was_open = open_;
  if (!was_open) expect_guests(1);
  open_ = true;
  closing_ = false;
  ++posted_;
  lock.unlock();
  wake_guests();
  return !was_open;
}

bool Mailbox::collect(Bytes reply) {
  if (!help_until([&] { return done_ == posted_; }, kPatience)) return false;
  const std::lock_guard lock(mutex_);
  if (reply.size > 0 && reply.size == reply_.size()) {
    std::memcpy(reply.data, reply_.data(), reply.size);
  }
  return true;
}

void Mailbox::close() {
  closing_ = true;
  wake_guests();
}

bool Mailbox::exchange(const std::vector<Bytes>& reply, const std::vector<Bytes>& message) {
  if (done_ < taken_) {
    std::unique_lock lock(mutex_);
    reply_.clear();
    for (const Bytes& piece : reply) {
      const auto* start = static_cast<const unsigned char*>(piece.data);
      reply_.insert(reply_.end(), start, start + piece.size);
    }
    ++done_;
    lock.unlock();
    wake_guests();
  }
  wait_until([&] { return taken_ < posted_ || closing_; }, kIdle);

  const std::lock_guard lock(mutex_);
  if (messages_.empty()) {
    open_ = false;
    expect_guests(-1);
    for (const Bytes& piece : message) std::fill_n(static_cast<char*>(piece.data), piece.size, 0);
    return false;
  }
  std::size_t size = 0;
  for (const Bytes& piece : message) size += piece.size;
  require(size == messages_.front().size(), "a message has the wrong size");
  const unsigned char* next = messages_.front().data();
  for (const Bytes& piece : message) {
    if (piece.size > 0) std::memcpy(piece.data, next, piece.size);
    next += piece.size;
  }
  messages_.pop_front();
  ++taken_;
  return true;
}

}  // namespace trimtab
