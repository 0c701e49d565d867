#include "actors/client/client_session.h"

#include <algorithm>
#include <limits>

#include "actors/client/client.h"
#include "actors/client/run_budget.h"
#include "actors/host.h"
#include "runtime/graph/codec/node_list.h"

namespace troupe {
namespace {

// Moves them out of `graph`, unless it is too large to be sent at all.
void PackNodes(pb::GraphDef& graph, std::string& packed) {
  const size_t bytes = graph.ByteSizeLong();
  if (bytes > std::numeric_limits<int>::max()) return;
  packed.reserve(bytes + sizeof(int32_t) * graph.node_size());
  for (const pb::NodeDef& node : graph.node()) PackNode(node, packed);
  google::protobuf::RepeatedPtrField<pb::NodeDef>().Swap(graph.mutable_node());
  ReturnFreedMemory();
}

}  // namespace
namespace {

constexpr size_t kMaxCachedPlans = 64;

}  // namespace

absl::StatusOr<std::shared_ptr<ClientSession>> ClientSession::Create(
    std::shared_ptr<Client> client, const pb::SessionConfig& config) {
  pb::CreateSessionRequest request;
  *request.mutable_config() = config;
  TROUPE_ASSIGN_OR_RETURN(const pb::CreateSessionReply reply,
                          client->CallMaster(request));
  return std::shared_ptr<ClientSession>(
      new ClientSession(std::move(client), config, reply),
      [](ClientSession* session) {
        // Its partial runs would tell the workers to abort the parent's steps.
        if (session->client_->host().CheckNotForked().ok()) delete session;
      });
}

ClientSession::ClientSession(std::shared_ptr<Client> client,
                             const pb::SessionConfig& config,
                             const pb::CreateSessionReply& reply)
    : client_(std::move(client)),
      id_(reply.session()),
      devices_(reply.device().begin(), reply.device().end()),
      memory_bytes_(reply.memory_bytes().begin(), reply.memory_bytes().end()),
      is_accelerator_(reply.is_accelerator().begin(),
                      reply.is_accelerator().end()),
      is_split_(config.split() > 1 || config.shard_optimizer()) {}

absl::Status ClientSession::CheckOpen() const {
  return closed_ ? FailedPrecondition("the session is closed")
                 : absl::OkStatus();
}

absl::Status ClientSession::Extend(pb::GraphDef graph, bool must_fit) {
  TROUPE_RETURN_IF_ERROR(CheckOpen());
  pb::ExtendRequest request;
  request.set_session(id_);
  request.set_must_fit(must_fit);
  if (graph.node_size() >= kManyNodes)
    PackNodes(graph, *request.mutable_packed_nodes());
  *request.mutable_graph() = std::move(graph);
  return client_->CallMaster(request).status();
}

absl::StatusOr<pb::AddGradientsReply> ClientSession::AddGradients(
    pb::AddGradientsRequest request) {
  TROUPE_RETURN_IF_ERROR(CheckOpen());
  request.set_session(id_);
  return client_->CallMaster(request);
}

absl::StatusOr<std::shared_ptr<PlanHandle>> ClientSession::Compile(
    const CallableOptions& options, const CompileOptions& wait, bool partial) {
  TROUPE_RETURN_IF_ERROR(CheckOpen());
  pb::MakeCallableRequest request;
  request.set_session(id_);
  pb::CallableOptions& proto = *request.mutable_options();
  proto.mutable_feed()->Add(options.feed.begin(), options.feed.end());
  proto.mutable_fetch()->Add(options.fetch.begin(), options.fetch.end());
  proto.mutable_target()->Add(options.target.begin(), options.target.end());
  proto.set_partial(partial);
  proto.set_any_feed_shape(options.any_feed_shape);
  const Patience patience = {DeadlineAfter(wait.timeout), wait.cancellation};
  TROUPE_ASSIGN_OR_RETURN(const pb::PlanHold reply,
                          client_->MakeCallable(std::move(request), patience));
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<PlanHandle> plan,
                          PlanHandle::Open(client_, reply, patience));
  const LockGuard lock(mutex_);
  TROUPE_RETURN_IF_ERROR(CheckOpen());
  if (plans_.size() >= sweep_at_) {
    absl::erase_if(plans_,
                   [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * plans_.size() + 16;
  }
  plans_[plan->handle()] = plan;
  last_handle_ = std::max(last_handle_, plan->handle());
  return plan;
}

void ClientSession::Keep(const std::shared_ptr<PlanHandle>& plan) {
  const LockGuard lock(mutex_);
  kept_[plan->handle()] = plan;
}

absl::StatusOr<std::shared_ptr<PlanHandle>> ClientSession::Find(
    CallableHandle handle) {
  TROUPE_RETURN_IF_ERROR(CheckOpen());
  const LockGuard lock(mutex_);
  if (const auto found = plans_.find(handle); found != plans_.end()) {
    if (std::shared_ptr<PlanHandle> plan = found->second.lock()) return plan;
  }
  if (handle == 0 || handle > last_handle_)
    return InvalidArgument("this session never made a callable ", handle);
  return InvalidArgument("callable ", handle,
                         " has been released, or is another session's");
}

absl::Status ClientSession::Release(CallableHandle handle) {
  TROUPE_RETURN_IF_ERROR(CheckOpen());
  const absl::StatusOr<std::shared_ptr<PlanHandle>> plan = Find(handle);
  if (!plan.ok()) return absl::OkStatus();
  absl::Status status = (*plan)->Release();
  const LockGuard lock(mutex_);
  kept_.erase(handle);
  return status;
}

absl::StatusOr<std::shared_ptr<PlanHandle>> ClientSession::Cached(
    const CacheKey& key, const CompileOptions& wait) {
  {
    const LockGuard lock(mutex_);
    if (const auto found = cache_.find(key); found != cache_.end()) {
      found->second.last_used = ++cache_uses_;
      return found->second.plan;
    }
  }
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<PlanHandle> plan,
                          Compile(key.first, wait, key.second));
  decltype(cache_)::node_type evicted;
  const LockGuard lock(mutex_);
  if (cache_.size() >= kMaxCachedPlans) {
    evicted = cache_.extract(std::min_element(
        cache_.begin(), cache_.end(), [](const auto& a, const auto& b) {
          return a.second.last_used < b.second.last_used;
        }));
  }
  cache_.try_emplace(key, CacheEntry{plan, ++cache_uses_});
  return plan;
}

absl::Status ClientSession::Run(const NamedTensors& feeds,
                                const std::vector<std::string>& fetch,
                                const std::vector<std::string>& target,
                                std::vector<Tensor>* fetches,
                                const RunOptions& options) {
  const RunBudget budget(options);
  CacheKey key = {{.fetch = fetch, .target = target}, false};
  std::vector<Tensor> values;
  for (const auto& [name, value] : feeds) {
    key.first.feed.push_back(name);
    values.push_back(value);
  }
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<PlanHandle> plan,
                          Cached(key, budget.ForCompile()));
  return plan->Run(values, fetches, budget.ForStep());
}

absl::StatusOr<uint64_t> ClientSession::StartPartialRun(
    const CallableOptions& options, const CompileOptions& wait) {
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<PlanHandle> plan,
                          Cached({options, true}, wait));
  const auto run = std::make_shared<PartialRun>(std::move(plan));
  const LockGuard lock(mutex_);
  TROUPE_RETURN_IF_ERROR(CheckOpen());
  partial_runs_[++last_partial_run_] = run;
  return last_partial_run_;
}

absl::Status ClientSession::RunStage(uint64_t run, const NamedTensors& feeds,
                                     const std::vector<std::string>& fetch,
                                     std::vector<Tensor>* fetches,
                                     const RunOptions& options) {
  TROUPE_RETURN_IF_ERROR(CheckOpen());
  std::shared_ptr<PartialRun> partial;
  if (const LockGuard lock(mutex_); partial_runs_.contains(run))
    partial = partial_runs_[run];
  if (partial == nullptr)
    return InvalidArgument("partial run ", run,
                           " has ended, or was never set up");
  absl::Status status = partial->Stage(feeds, fetch, fetches, options);
  if (partial->ended()) AbandonPartialRun(run);
  return status;
}

void ClientSession::AbandonPartialRun(uint64_t run) {
  decltype(partial_runs_)::node_type abandoned;
  const LockGuard lock(mutex_);
  abandoned = partial_runs_.extract(run);
}

absl::Status ClientSession::Close() {
  TROUPE_RETURN_IF_ERROR(client_->host().CheckNotForked());
  std::vector<std::shared_ptr<PlanHandle>> plans;
  decltype(partial_runs_) partial_runs;
  {
    const LockGuard lock(mutex_);
    if (closed_.exchange(true)) return absl::OkStatus();
    for (const auto& [handle, weak] : plans_) {
      if (std::shared_ptr<PlanHandle> plan = weak.lock())
        plans.push_back(std::move(plan));
    }
    partial_runs.swap(partial_runs_);
    kept_.clear();
    cache_.clear();
  }
  for (const auto& plan : plans) plan->Cancel();
  for (const auto& plan : plans) plan->Drain();
  pb::CloseSessionRequest request;
  request.set_session(id_);
  return client_->CallMaster(request).status();
}

}  // namespace troupe
