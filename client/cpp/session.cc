#include "troupe/session.h"

#include "actors/client/client_session.h"
#include "client/cpp/session_internals.h"
#include "client/cpp/snapshot.h"
#include "cluster/launch/cluster_name.h"
#include "cluster/launch/connection.h"
#include "cluster/launch/device_source.h"
#include "cluster/state/constants.h"
#include "cluster/state/load_model.h"
#include "cluster/state/session_saver.h"
#include "partition/place/device_name.h"
#include "proto/control.pb.h"

namespace troupe {

namespace {

std::vector<std::string> DevicesWithGpus(const ClientSession& session) {
  std::vector<std::string> names = session.devices();
  for (size_t i = 0; i < session.devices().size(); ++i) {
    if (!session.is_accelerator()[i]) continue;
    DeviceName name = DeviceName::Parse(names[i]).value_or(DeviceName());
    name.type = "GPU";
    names.push_back(name.ToString());
  }
  return names;
}

}  // namespace

struct Session::Impl {
  const Cluster cluster;
  const std::shared_ptr<ClientSession> session;
  SessionSaver saver{*session};
  std::map<std::string, Signature> signatures;  // Set only while loading.
  const std::vector<std::string> devices = DevicesWithGpus(*session);
};

Session::Session(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

absl::StatusOr<std::unique_ptr<Session>> Session::Create(
    absl::string_view graph_def, const SessionOptions& options) {
  std::shared_ptr<Connection> connection =
      options.on ? options.on->connection_ : nullptr;
  if (options.microbatches < 1 || options.split < 0)
    return InvalidArgument("split and microbatches must each be 1 or more");
  int split = options.split;
  if (connection != nullptr && split == 0) split = connection->split();
  TROUPE_ASSIGN_OR_RETURN(std::string device,
                          ParseDeviceChoice(options.device));
  if (connection != nullptr && device.empty()) device = connection->device();
  if (connection == nullptr) {
    // Under MPI the connection may be an earlier session's.
    TROUPE_ASSIGN_OR_RETURN(const ClusterName name,
                            ClusterName::Parse(options.cluster, split, device));
    split = name.split;
    device = name.device;
    TROUPE_ASSIGN_OR_RETURN(
        connection, Connection::OpenAsClient({.cluster = options.cluster,
                                              .threads = options.threads,
                                              .custom_ops = options.custom_ops,
                                              .split = split,
                                              .device = device}));
  }
  pb::SessionConfig config;
  config.set_allow_soft_placement(options.allow_soft_placement);
  config.set_force_actors(options.force_actors);
  config.set_replicas(options.replicas);
  config.set_split(split);
  config.set_device(device);
  config.set_microbatches(options.microbatches);
  config.set_shard_optimizer(options.shard_optimizer);
  config.set_skip_optimization(!options.optimize);
  config.mutable_shared_container()->Add(options.shared_containers.begin(),
                                         options.shared_containers.end());
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<Client> client, connection->client());
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<ClientSession> state,
                          ClientSession::Create(std::move(client), config));
  std::unique_ptr<Session> session(new Session(std::unique_ptr<Impl>(
      new Impl{Cluster(std::move(connection)), std::move(state)})));
  if (!graph_def.empty()) TROUPE_RETURN_IF_ERROR(session->Extend(graph_def));
  return session;
}

absl::StatusOr<std::unique_ptr<Session>> SessionInternals::Load(
    const Model& model, const SessionOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                          Session::Create("", options));
  TROUPE_RETURN_IF_ERROR(session->impl_->saver.Load(model));
  session->impl_->signatures = model.signatures;
  return session;
}

std::vector<int64_t> SessionInternals::MemoryOfGpus(const Session& session) {
  const ClientSession& state = *session.impl_->session;
  std::vector<int64_t> bytes;
  for (size_t i = 0; i < state.devices().size(); ++i) {
    if (state.is_accelerator()[i]) bytes.push_back(state.memory_bytes()[i]);
  }
  return bytes;
}

absl::StatusOr<std::unique_ptr<Session>> Session::Load(
    const std::string& path, const SessionOptions& options) {
  // The cluster comes first, so that under MPI only rank 0 needs the file.
  TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                          Create("", options));
  TROUPE_ASSIGN_OR_RETURN(
      Model model,
      ReadModel(path, options.tags, SetAside::kOfGraphAndFunctions));
  session->impl_->signatures = model.signatures;
  TROUPE_RETURN_IF_ERROR(
      Annotate(session->impl_->saver.Load(std::move(model)), path));
  return session;
}

Session::~Session() { Close().IgnoreError(); }

absl::Status Session::Extend(absl::string_view graph_def) {
  pb::GraphDef graph;
  LargeConstants constants;
  // A later graph may bring the same functions, which must then be equal.
  TROUPE_ASSIGN_OR_RETURN(
      const bool is_parsed,
      ParseSettingAside(FileRange(graph_def), SetAside::kOfGraph, graph,
                        constants));
  if (!is_parsed)
    return InvalidArgument("the bytes are not a serialized GraphDef");
  return ExtendWithConstants(std::move(graph), constants, *impl_->session);
}

absl::StatusOr<Gradients> Session::AddGradients(
    const GradientOptions& options) {
  pb::AddGradientsRequest request;
  request.mutable_y()->Add(options.y.begin(), options.y.end());
  request.mutable_x()->Add(options.x.begin(), options.x.end());
  request.mutable_seed()->Add(options.seeds.begin(), options.seeds.end());
  request.set_prefix(options.prefix);
  TROUPE_ASSIGN_OR_RETURN(const pb::AddGradientsReply reply,
                          impl_->session->AddGradients(std::move(request)));
  Gradients gradients = {.seeds = {reply.seed().begin(), reply.seed().end()}};
  for (int i = 0; i < std::min(reply.x_size(), reply.gradient_size()); ++i)
    gradients.of[reply.x(i)] = reply.gradient(i);
  return gradients;
}

const std::vector<std::string>& Session::devices() const {
  return impl_->devices;
}

const std::map<std::string, Signature>& Session::signatures() const {
  return impl_->signatures;
}

const Cluster& Session::cluster() const { return impl_->cluster; }

absl::StatusOr<Callable> Session::CompileWithin(const CallableOptions& options,
                                                const CompileOptions& wait) {
  TROUPE_ASSIGN_OR_RETURN(std::shared_ptr<PlanHandle> plan,
                          impl_->session->Compile(options, wait));
  return Callable(std::move(plan));
}

absl::StatusOr<Callable> Session::CompileSignatureWithin(
    const std::string& name, const CompileOptions& wait) {
  TROUPE_ASSIGN_OR_RETURN(const Signature* signature,
                          FindSignature(impl_->signatures, name));
  return CompileWithin(OptionsOf(*signature), wait);
}

absl::StatusOr<Callable> Session::CompileSnapshot(absl::string_view snapshot) {
  TROUPE_ASSIGN_OR_RETURN(
      std::shared_ptr<PlanHandle> plan,
      RestoreSnapshot(snapshot, *impl_->session, impl_->saver));
  return Callable(std::move(plan));
}

absl::StatusOr<CallableHandle> Session::MakeCallableWithin(
    const CallableOptions& options, const CompileOptions& wait) {
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<PlanHandle> plan,
                          impl_->session->Compile(options, wait));
  impl_->session->Keep(plan);
  return plan->handle();
}

absl::Status Session::RunCallable(CallableHandle handle,
                                  absl::Span<const Tensor> feeds,
                                  std::vector<Tensor>* fetches,
                                  const RunOptions& options) {
  TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<PlanHandle> plan,
                          impl_->session->Find(handle));
  return plan->Run(feeds, fetches, options);
}

absl::Status Session::ReleaseCallable(CallableHandle handle) {
  return impl_->session->Release(handle);
}

absl::Status Session::Run(const NamedTensors& feeds,
                          const std::vector<std::string>& fetch,
                          const std::vector<std::string>& target,
                          std::vector<Tensor>* fetches,
                          const RunOptions& options) {
  return impl_->session->Run(feeds, fetch, target, fetches, options);
}

absl::StatusOr<PartialRunHandle> Session::PRunSetupWithin(
    const CallableOptions& options, const CompileOptions& wait) {
  return impl_->session->StartPartialRun(options, wait);
}

absl::Status Session::PRun(PartialRunHandle handle, const NamedTensors& feeds,
                           const std::vector<std::string>& fetch,
                           std::vector<Tensor>* fetches,
                           const RunOptions& options) {
  return impl_->session->RunStage(handle, feeds, fetch, fetches, options);
}

void Session::AbandonPRun(PartialRunHandle handle) {
  impl_->session->AbandonPartialRun(handle);
}

absl::Status Session::SaveCheckpoint(const std::string& prefix) {
  return impl_->saver.Save(prefix);
}

absl::Status Session::RestoreCheckpoint(const std::string& prefix) {
  return impl_->saver.Restore(prefix);
}

absl::Status Session::Close() { return impl_->session->Close(); }

}  // namespace troupe
