#include "troupe/session.h"

#include "actors/client/client_session.h"
#include "client/cpp/snapshot.h"
#include "cluster/launch/connection.h"
#include "cluster/state/constants.h"
#include "cluster/state/load_model.h"
#include "cluster/state/session_saver.h"
#include "proto/control.pb.h"

namespace troupe {

Session::Session(Cluster cluster, std::shared_ptr<ClientSession> session)
    : cluster_(std::move(cluster)),
      session_(std::move(session)),
      saver_(std::make_unique<SessionSaver>(*session_)) {}

absl::StatusOr<std::unique_ptr<Session>> Session::Create(
    absl::string_view graph_def, const SessionOptions& options) {
  std::shared_ptr<Connection> connection =
      options.on ? options.on->connection_ : nullptr;
  if (connection == nullptr) {
    TROUPE_ASSIGN_OR_RETURN(
        connection,
        Connection::OpenAsClient({.cluster = options.cluster,
                                  .threads = options.threads,
                                  .custom_ops = options.custom_ops}));
  }
  pb::SessionConfig config;
  config.set_allow_soft_placement(options.allow_soft_placement);
  config.set_force_actors(options.force_actors);
  config.set_replicas(options.replicas);
  config.set_skip_optimization(!options.optimize);
  config.mutable_shared_container()->Add(options.shared_containers.begin(),
                                         options.shared_containers.end());
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<Client> client, connection->client());
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<ClientSession> state,
                          ClientSession::Create(std::move(client), config));
  std::unique_ptr<Session> session(
      new Session(Cluster(std::move(connection)), std::move(state)));
  if (!graph_def.empty()) TROUPE_RETURN_IF_ERROR(session->Extend(graph_def));
  return session;
}

absl::StatusOr<std::unique_ptr<Session>> Session::Load(
    const Model& model, const SessionOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                          Create("", options));
  TROUPE_RETURN_IF_ERROR(session->saver_->Load(model));
  session->signatures_ = model.signatures;
  return session;
}

absl::StatusOr<std::unique_ptr<Session>> Session::Load(
    const std::string& path, const SessionOptions& options) {
  // The cluster comes first, so that under MPI only rank 0 needs the file.
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                          Create("", options));
  TROUPE_ASSIGN_OR_RETURN(
      const Model model,
      ReadModel(path, options.tags, SetAside::kOfGraphAndFunctions));
  session->signatures_ = model.signatures;
  TROUPE_RETURN_IF_ERROR(Annotate(session->saver_->Load(model), path));
  return session;
}

Session::~Session() { Close().IgnoreError(); }

absl::Status Session::Extend(absl::string_view graph_def) {
  TROUPE_ASSIGN_OR_RETURN(
      const Tensor bytes,
      Tensor::Borrow(DType::kUint8, {std::ssize(graph_def)}, graph_def.data()));
  pb::GraphDef graph;
  LargeConstants constants;
  // A later graph may bring the same functions, which must then be equal.
  if (!ParseSettingAside(bytes, SetAside::kOfGraph, graph, constants))
    return InvalidArgument("the bytes are not a serialized GraphDef");
  return ExtendWithConstants(std::move(graph), constants, *session_);
}

const std::vector<std::string>& Session::devices() const {
  return session_->devices();
}

absl::StatusOr<Callable> Session::Compile(const CallableOptions& options,
                                          const CompileOptions& wait) {
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<PlanHandle> plan,
                          session_->Compile(options, wait));
  return Callable(std::move(plan));
}

absl::StatusOr<Callable> Session::CompileSignature(const std::string& name,
                                                   const CompileOptions& wait) {
  TROUPE_ASSIGN_OR_RETURN(const Signature* signature,
                          FindSignature(signatures_, name));
  return Compile(OptionsOf(*signature), wait);
}

absl::StatusOr<Callable> Session::CompileSnapshot(absl::string_view snapshot) {
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<PlanHandle> plan,
                          RestoreSnapshot(snapshot, *session_, *saver_));
  return Callable(std::move(plan));
}

absl::StatusOr<CallableHandle> Session::MakeCallable(
    const CallableOptions& options, const CompileOptions& wait) {
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<PlanHandle> plan,
                          session_->Compile(options, wait));
  session_->Keep(plan);
  return plan->handle();
}

absl::Status Session::RunCallable(CallableHandle handle,
                                  absl::Span<const Tensor> feeds,
                                  std::vector<Tensor>* fetches,
                                  const RunOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<PlanHandle> plan,
                          session_->Find(handle));
  return plan->Run(feeds, fetches, options);
}

absl::Status Session::ReleaseCallable(CallableHandle handle) {
  return session_->Release(handle);
}

absl::Status Session::Run(const NamedTensors& feeds,
                          const std::vector<std::string>& fetch,
                          const std::vector<std::string>& target,
                          std::vector<Tensor>* fetches,
                          const RunOptions& options) {
  return session_->Run(feeds, fetch, target, fetches, options);
}

absl::StatusOr<PartialRunHandle> Session::PRunSetup(
    const CallableOptions& options, const CompileOptions& wait) {
  return session_->StartPartialRun(options, wait);
}

absl::Status Session::PRun(PartialRunHandle handle, const NamedTensors& feeds,
                           const std::vector<std::string>& fetch,
                           std::vector<Tensor>* fetches,
                           const RunOptions& options) {
  return session_->RunStage(handle, feeds, fetch, fetches, options);
}

void Session::AbandonPRun(PartialRunHandle handle) {
  session_->AbandonPartialRun(handle);
}

absl::Status Session::SaveCheckpoint(const std::string& prefix) {
  return saver_->Save(prefix);
}

absl::Status Session::RestoreCheckpoint(const std::string& prefix) {
  return saver_->Restore(prefix);
}

absl::Status Session::Close() { return session_->Close(); }

}  // namespace troupe
