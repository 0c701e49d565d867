#ifndef TROUPE_ACTORS_CLIENT_CLIENT_SESSION_H_
#define TROUPE_ACTORS_CLIENT_CLIENT_SESSION_H_

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "actors/client/partial_run.h"
#include "actors/client/plan_handle.h"
#include "runtime/core/mutex.h"

namespace troupe {
namespace pb {
class AddGradientsReply;
class AddGradientsRequest;
class CreateSessionReply;
class GraphDef;
class SessionConfig;
}  // namespace pb

// A session as its client holds it. The graph is at the master, and variables
// and plans are at the workers. client/include/troupe/session.h has the
// contracts. Thread-safe.
class ClientSession {
 public:
  using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

  static absl::StatusOr<std::shared_ptr<ClientSession>> Create(
      std::shared_ptr<Client> client, const pb::SessionConfig& config);
  ~ClientSession() { Close().IgnoreError(); }

  uint64_t id() const { return id_; }  // At the master.
  const std::vector<std::string>& devices() const { return devices_; }
  const std::vector<int64_t>& memory_bytes() const { return memory_bytes_; }
  const std::vector<bool>& is_accelerator() const { return is_accelerator_; }
  // Whether the master, and not only the graph, decides where state lies.
  bool is_split() const { return is_split_; }
  const std::shared_ptr<Client>& client() const { return client_; }

  // Say that it `must_fit` the workers if all its variables are about to get
  // values.
  absl::Status Extend(pb::GraphDef graph, bool must_fit = false);
  absl::StatusOr<pb::AddGradientsReply> AddGradients(
      pb::AddGradientsRequest request);

  // The plan is released when the last pointer to it goes, unless it is kept.
  absl::StatusOr<std::shared_ptr<PlanHandle>> Compile(
      const CallableOptions& options, const CompileOptions& wait = {},
      bool partial = false);

  // Makes the session hold the plan until Release, for callers with a plain
  // handle.
  void Keep(const std::shared_ptr<PlanHandle>& plan);
  absl::StatusOr<std::shared_ptr<PlanHandle>> Find(CallableHandle handle);
  absl::Status Release(CallableHandle handle);

  absl::Status Run(const NamedTensors& feeds,
                   const std::vector<std::string>& fetch,
                   const std::vector<std::string>& target,
                   std::vector<Tensor>* fetches,
                   const RunOptions& options = {});

  absl::StatusOr<uint64_t> StartPartialRun(const CallableOptions& options,
                                           const CompileOptions& wait);
  absl::Status RunStage(uint64_t run, const NamedTensors& feeds,
                        const std::vector<std::string>& fetch,
                        std::vector<Tensor>* fetches,
                        const RunOptions& options);
  void AbandonPartialRun(uint64_t run);

  absl::Status Close();

 private:
  // With whether it is partial.
  using CacheKey = std::pair<CallableOptions, bool>;

  struct CacheEntry {
    std::shared_ptr<PlanHandle> plan;
    uint64_t last_used = 0;
  };

  ClientSession(std::shared_ptr<Client> client, const pb::SessionConfig& config,
                const pb::CreateSessionReply& reply);

  absl::StatusOr<std::shared_ptr<PlanHandle>> Cached(
      const CacheKey& key, const CompileOptions& wait);
  absl::Status CheckOpen() const;

  const std::shared_ptr<Client> client_;
  const uint64_t id_;
  const std::vector<std::string> devices_;
  const std::vector<int64_t> memory_bytes_;  // Of each device.
  const std::vector<bool> is_accelerator_;   // The same.
  const bool is_split_;
  std::atomic<bool> closed_{false};

  // No plan may be released under it.
  Mutex mutex_;
  // All of them.
  absl::flat_hash_map<CallableHandle, std::weak_ptr<PlanHandle>> plans_
      ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<CallableHandle, std::shared_ptr<PlanHandle>> kept_
      ABSL_GUARDED_BY(mutex_);
  // The size at which `plans_` next forgets those that are gone.
  size_t sweep_at_ ABSL_GUARDED_BY(mutex_) = 0;
  CallableHandle last_handle_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<CacheKey, CacheEntry> cache_ ABSL_GUARDED_BY(mutex_);
  uint64_t cache_uses_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, std::shared_ptr<PartialRun>> partial_runs_
      ABSL_GUARDED_BY(mutex_);
  uint64_t last_partial_run_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_CLIENT_CLIENT_SESSION_H_
