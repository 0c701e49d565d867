#ifndef TROUPE_ACTORS_HOST_H_
#define TROUPE_ACTORS_HOST_H_

#include <unistd.h>

#include <chrono>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "actors/actor_runtime.h"
#include "actors/log.h"
#include "actors/network/actor_transport.h"
#include "actors/outcome.h"
#include "actors/redialer.h"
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
    Log log;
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
  // `address`. May block, for at most the failure timeout or `patience`.
  absl::Status Reach(Endpoint endpoint, const std::string& address,
                     const Patience& patience = {});

  // FAILED_PRECONDITION in a child that was forked from the host's process. The
  // child has none of the threads, and shares the parent's sockets. So it must
  // wait for nothing, send nothing and destroy nothing that is the host's.
  absl::Status CheckNotForked() const;

  // Stops the actors and their threads. A transport that was added to the
  // router from outside may be destroyed after this.
  void Stop();

  const Log& log() const { return log_; }
  Router& router() { return router_; }
  Scheduler& steps() { return steps_; }
  // For the leased runs that no thread waits for. They may wait for memory.
  Scheduler& leased_runs() { return leased_runs_; }
  Timer& timer() { return timer_; }
  StepHost ForSteps();
  Scheduler& background() { return background_; }
  ActorTransport* network() { return network_.get(); }  // Null without one.

 private:
  void Start(std::shared_ptr<Actor> actor);
  absl::Status Connect(HostId host, const std::string& address,
                       const Patience& patience);

  const pid_t process_ = getpid();
  const Log log_;
  Timer timer_;
  Router router_;
  ActorRuntime runtime_;
  std::unique_ptr<ActorTransport> network_;
  std::vector<std::shared_ptr<Actor>> actors_;
  std::string master_machine_ = "127.0.0.1";
  Mutex reaching_mutex_;
  std::map<HostId, std::shared_ptr<Outcome<absl::Status>>> reaching_
      ABSL_GUARDED_BY(reaching_mutex_);
  Scheduler steps_;
  Scheduler background_;
  Scheduler leased_runs_;
  Redialer redialer_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_HOST_H_
