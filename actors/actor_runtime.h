#ifndef TROUPE_ACTORS_ACTOR_RUNTIME_H_
#define TROUPE_ACTORS_ACTOR_RUNTIME_H_

#include <functional>
#include <memory>

#include "runtime/core/cancellation.h"
#include "runtime/messaging/transport.h"

namespace caf {
class actor_system;  // NOLINT(readability-identifier-naming)
}  // namespace caf

namespace troupe {

class Actor;
class NetworkLoop;

// Sends to one CAF actor. Thread-safe.
class Mailbox {
 public:
  virtual ~Mailbox() = default;
  virtual void Deliver(Message message) = 0;
  virtual void HostLost(HostId host, const absl::Status& reason) = 0;
  virtual void Post(std::function<void()> handler, Clock::duration delay) = 0;
};

// A CAF actor system. Only this and the parts of ActorTransport
// know CAF, whose interface changed after 0.17.
class ActorRuntime {
 public:
  explicit ActorRuntime(bool with_network);
  ~ActorRuntime();

  // Makes a CAF actor that has `actor` as its state. If CAF's threads are busy,
  // this returns before the actor has started, and its messages wait for that.
  void Spawn(const std::shared_ptr<Actor>& actor);

  // Returns when every actor has handled its last message.
  void StopActors();

  caf::actor_system& system();
  NetworkLoop* network_loop();  // Null without a network.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_ACTOR_RUNTIME_H_
