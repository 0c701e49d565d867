#ifndef TROUPE_TESTS_SUPPORT_INBOX_H_
#define TROUPE_TESTS_SUPPORT_INBOX_H_

#include <utility>

#include "runtime/messaging/transport.h"

namespace troupe {

// An endpoint with little memory, which keeps the last message that it got.
struct Inbox final : MessageSink {
  void Deliver(Message message) override { last = std::move(message); }
  void HostLost(HostId /*host*/, const absl::Status& /*reason*/) override {}
  Allocator& allocator() override { return memory; }

  Allocator memory{1 << 20};
  Message last;
};

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_INBOX_H_
