#ifndef TROUPE_ACTORS_HOST_H_
#define TROUPE_ACTORS_HOST_H_

#include <chrono>
#include <future>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "actors/actor_runtime.h"
#include "actors/network/actor_transport.h"
#include "runtime/core/mutex.h"
#include "runtime/messaging/scheduler.h"

namespace troupe {

class Actor;

// One process's part in a cluster: its actors, their threads, and its routes to
// other hosts. The thread that makes it spawns the actors, dials and stops it;
// any thread may call the rest.
class Host {
 public:
  struct Options {
    bool with_network = false;
    int devices = 1;  // How many steps may be worth spinning for at once.
    Clock::duration failure_timeout = std::chrono::seconds(10);
    TransferLimits transfer_limits;
    // Null: plain TCP, on loopback only.
    std::shared_ptr<const TlsContext> tls;
  };

  explicit Host(const Options& options);
  ~Host() { Stop(); }

  // Starts an actor A(host, args...), which lives as long as the host.
  template <typename A, typename... Args>
  A& Spawn(Args&&... args) {
    auto actor = std::make_shared<A>(*this, std::forward<Args>(args)...);
    runtime_.Spawn(*actor);
    Start(actor);
    return *actor;
  }

  // Connects to the master, and returns its host. Call it before Reach.
  absl::StatusOr<HostId> Dial(const NetworkAddress& master);

  // Makes sure of a route to the host of `endpoint`, which listens on
  // `address`. May block, for at most the failure timeout.
  absl::Status Reach(Endpoint endpoint, const std::string& address);

  // Stops the actors and their threads. A transport that was added to the
  // router from outside may be destroyed after this.
  void Stop();

  Router& router() { return router_; }
  Scheduler& steps() { return steps_; }
  Scheduler& background() { return background_; }
  ActorTransport* network() { return network_.get(); }  // Null without one.

 private:
  void Start(std::shared_ptr<Actor> actor);
  absl::Status Connect(HostId host, const std::string& address);

  Router router_;
  ActorRuntime runtime_;
  std::unique_ptr<ActorTransport> network_;
  std::vector<std::shared_ptr<Actor>> actors_;
  std::string master_machine_ = "127.0.0.1";
  Mutex reaching_mutex_;
  std::map<HostId, std::shared_future<absl::Status>> reaching_
      ABSL_GUARDED_BY(reaching_mutex_);
  Scheduler steps_;
  Scheduler background_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_HOST_H_
