#ifndef TROUPE_ACTORS_ACTOR_RUNTIME_H_
#define TROUPE_ACTORS_ACTOR_RUNTIME_H_

#include <functional>
#include <future>
#include <memory>

#include "runtime/core/cancellation.h"
#include "runtime/messaging/transport.h"

namespace caf {
class actor_system;  // NOLINT(readability-identifier-naming)
}  // namespace caf

namespace troupe {

template <typename P>
class ActorOf;
class NetworkLoop;

// Sends to one CAF actor. Thread-safe.
class Mailbox {
 public:
  virtual ~Mailbox() = default;
  virtual void Deliver(Message message) = 0;
  virtual void HostLost(HostId host, const absl::Status& reason) = 0;
  virtual void Post(std::function<void()> handler, Clock::duration delay) = 0;
  // Once only. The result is ready when the last message has been handled.
  virtual std::future<void> Stop() = 0;
};

// A CAF actor system. Only this and actors/network know CAF, whose templates
// are slow to compile and whose interface changed after 0.17. Not thread-safe.
class ActorRuntime {
 public:
  explicit ActorRuntime(bool with_network);
  ~ActorRuntime();

  // Makes a typed CAF actor that has `actor` as its state, for one of the
  // protocols of protocols.h. `actor` must last until StopActors has returned.
  // If CAF's threads are busy, this returns before the actor has started, and
  // its messages wait for that.
  template <typename P>
  void Spawn(ActorOf<P>& actor);

  // Returns when every actor has handled its last message, and its own threads
  // have ended. This wait has no deadline because it depends on no other
  // process: handlers never block, and stopping fails all that an actor waits
  // for. Nor could it give up, since the caller next frees the actors' state.
  void StopActors();

  caf::actor_system& system();
  NetworkLoop* network_loop();  // Null without a network.

 private:
  struct State;
  template <typename P, typename Lines>
  class TypedMailbox;

  std::unique_ptr<State> state_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_ACTOR_RUNTIME_H_
