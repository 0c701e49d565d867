#ifndef TROUPE_TESTS_SUPPORT_SHUFFLING_TRANSPORT_H_
#define TROUPE_TESTS_SUPPORT_SHUFFLING_TRANSPORT_H_

#include <cstring>
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "runtime/core/mutex.h"
#include "runtime/messaging/wire_format.h"

namespace troupe {

// Holds messages back and delivers them in a random order, half of them by way
// of their wire form.
class ShufflingTransport final : public Transport {
 public:
  // `router_for` gives the destination's router, or null to lose the message.
  explicit ShufflingTransport(std::function<Router*(const Message&)> router_for)
      : router_for_(std::move(router_for)) {}
  ~ShufflingTransport() override { Stop(); }

  TransportKind kind() const override { return TransportKind::kInProcess; }

  void Send(Message message) override {
    const LockGuard lock(mutex_);
    held_.push_back(std::move(message));
    arrived_.Signal();
  }

  void Stop() {
    LockGuard lock(mutex_);
    stopped_ = true;
    arrived_.Signal();
    lock.unlock();
    if (thread_.joinable()) thread_.join();
  }

 private:
  void DeliverAll() {
    std::mt19937 random(1);
    LockGuard lock(mutex_);
    while (!stopped_) {
      if (held_.empty()) {
        arrived_.Wait(mutex_);
        continue;
      }
      std::swap(held_[random() % held_.size()], held_.back());
      Message message = std::move(held_.back());
      held_.pop_back();
      lock.unlock();
      if (random() % 8 == 0)
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 100));
      if (Router* router = router_for_(message); router && random() % 2 == 0) {
        router->Send(std::move(message));
      } else if (router != nullptr) {
        SendAsBytes(std::move(message), *router);
      }
      lock.lock();
    }
  }

  static void SendAsBytes(Message message, const Router& router) {
    std::string head;
    std::vector<Tensor> bulk = EncodeMessage(message, /*inline_bytes=*/8, head);
    std::optional<IncomingMessage> incoming =
        IncomingMessage::Decode(head, router);
    if (!incoming) return;
    for (size_t i = 0; i < incoming->bulk().size(); ++i)
      std::memcpy(incoming->bulk()[i].raw(), bulk.at(i).raw(), bulk[i].bytes());
    message = {};
    bulk.clear();
    std::move(*incoming).Deliver();
  }

  const std::function<Router*(const Message&)> router_for_;
  Mutex mutex_;
  CondVar arrived_;
  std::vector<Message> held_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_{[this] { DeliverAll(); }};
};

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_SHUFFLING_TRANSPORT_H_
