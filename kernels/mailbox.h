// Lets one compiled call run for many steps: it takes its inputs from here, and leaves its replies.
// Entering and leaving a call costs more than an environment's step.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <mutex>
#include <vector>

namespace trimtab {

struct Bytes {
  void* data;
  std::size_t size;
};

class Mailbox {
 public:
  ~Mailbox();

  // Returns whether the poster has to start a call, since none is serving.
  bool post(Bytes message);

  // Works as one of the call's threads until all messages are done, and copies the last one's
  // reply. Returns false if that takes long, so that the caller can look for signals and failures.
  bool collect(Bytes reply);

  // The call is to end as soon as it has no message.
  void close();

  // For the call: leave the reply to the last message, and cut the next one into `message`. Returns
  // false, with zeros, if the call is to end, as it also does after a while without a message.
  bool exchange(const std::vector<Bytes>& reply, const std::vector<Bytes>& message);

 private:
  using Letter = std::vector<unsigned char>;

  std::mutex mutex_;
  std::deque<Letter> messages_;
  Letter reply_;
  bool open_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<long long> posted_ = 0, taken_ = 0, done_ = 0;
};

}  // namespace trimtab
