// What stands behind TF_Session, and the steps that all ways of running share.
#ifndef TROUPE_CLIENT_C_SESSION_H_
#define TROUPE_CLIENT_C_SESSION_H_

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "actors/client/run_budget.h"
#include "client/c/devices.h"
#include "client/c/graph.h"
#include "client/c/tensor.h"
#include "runtime/core/mutex.h"
#include "troupe/session.h"

struct TF_SessionOptions {
  troupe::SessionOptions session;
  std::chrono::nanoseconds timeout{0};  // Of a run that sets none.
  // From ConfigProto's device_count.
  int cpus = 1;
  bool forbids_gpus = false;
};

namespace troupe::c {

// The callables that were used lately. Thread-safe.
class CallableCache {
 public:
  using Key = absl::InlinedVector<intptr_t, 32>;

  // Runs the callable that `key` stands for. If that is not there, `name` says
  // what to compile. TensorFlow does not hold a feed to its placeholder's
  // shape, so such feeds get a second callable, which assumes no shapes.
  absl::Status Run(Session& session, Key key,
                   absl::FunctionRef<absl::StatusOr<CallableOptions>()> name,
                   absl::Span<const Tensor> feeds, std::vector<Tensor>* fetches,
                   const RunBudget& budget);

 private:
  struct Cached {
    std::shared_ptr<const Callable> callable;
    uint64_t last_use = 0;
  };

  std::shared_ptr<const Callable> Find(const Key& key);
  std::shared_ptr<const Callable> Keep(const Key& key, Callable compiled);

  Mutex mutex_;
  absl::flat_hash_map<Key, Cached> cache_ ABSL_GUARDED_BY(mutex_);
  uint64_t uses_ ABSL_GUARDED_BY(mutex_) = 0;
};

// What both kinds of session have. Thread-safe.
struct SessionBase {
  absl::Status Close() {
    is_closed = true;
    return session->Close();
  }
  // CANCELLED once it is closed, as in TensorFlow.
  absl::Status CheckOpen() const {
    return is_closed ? absl::CancelledError("the session has been closed")
                     : absl::OkStatus();
  }

  // Partial runs' handles watch it.
  const std::shared_ptr<Session> session;
  const std::chrono::nanoseconds timeout;
  const DeviceView devices;
  CallableCache callables;
  std::atomic<bool> is_closed = false;
};

// The feeds, fetches and targets of a run.
struct Endpoints {
  absl::Span<const TF_Output> feeds;
  absl::Span<const TF_Output> fetches;
  absl::Span<const TF_Operation* const> targets;
};

using RunFunction = absl::FunctionRef<absl::Status(absl::Span<Tensor> feeds,
                                                   std::vector<Tensor>* fetches,
                                                   const RunOptions& options)>;

// The C arguments of a run, but for what it is to compute.
struct RunArguments {
  RunOptions defaults;
  const TF_Buffer* run_options = nullptr;
  absl::Span<TF_Tensor* const> feeds;
  absl::Span<TF_Tensor*> fetches;
  TF_Buffer* run_metadata = nullptr;
};

// Converts the arguments, calls `run` and converts what it gives.
absl::Status RunFromC(const RunArguments& arguments, RunFunction run);

// Zero, which means no deadline, for a count that is negative or beyond any
// clock.
std::chrono::nanoseconds Timeout(int64_t milliseconds);

}  // namespace troupe::c

struct TF_DeprecatedSession : troupe::c::SessionBase {};

// A session that follows a TF_Graph, which it keeps alive: before it compiles,
// it takes in the nodes that the graph has gained. Thread-safe.
struct TF_Session : troupe::c::SessionBase {
 public:
  // `session` has all that `graph` has.
  TF_Session(TF_Graph* graph, std::unique_ptr<troupe::Session> session,
             std::chrono::nanoseconds timeout, troupe::c::DeviceView devices)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(graph->mutex);
  TF_Session(const TF_Session&) = delete;
  TF_Session& operator=(const TF_Session&) = delete;
  ~TF_Session();

  // Gives the session what its graph has gained.
  absl::Status CatchUp();

  // Catches up, and names the endpoints as the session knows them.
  absl::StatusOr<troupe::CallableOptions> Name(
      const troupe::c::Endpoints& endpoints);

  absl::Status Run(const troupe::c::Endpoints& endpoints,
                   absl::Span<const troupe::Tensor> feeds,
                   std::vector<troupe::Tensor>* fetches,
                   const troupe::RunOptions& options);

 private:
  void MarkCaughtUp() ABSL_EXCLUSIVE_LOCKS_REQUIRED(graph_->mutex);
  // As CatchUp, which at the deadline goes on in the background.
  absl::Status CatchUpBy(troupe::Clock::time_point deadline);

  TF_Graph* const graph_;

  // How much of the graph the session has. Written under the graph's mutex.
  std::atomic<int64_t> graph_version_ = 0;
  int node_count_ ABSL_GUARDED_BY(graph_->mutex) = 0;
  std::set<std::string> function_names_ ABSL_GUARDED_BY(graph_->mutex);

  troupe::Mutex mutex_;
  std::shared_future<absl::Status> catching_up_ ABSL_GUARDED_BY(mutex_);
};

#endif  // TROUPE_CLIENT_C_SESSION_H_
