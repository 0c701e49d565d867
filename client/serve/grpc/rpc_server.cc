#include "client/serve/grpc/rpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <thread>

#include "client/serve/grpc/rpc_call.h"
#include "client/serve/http/port.h"
#include "client/serve/http/serving_limits.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds kDrainLookInterval{10};
constexpr std::chrono::seconds kLongestRefusing{1};
// For clients to take their last replies and leave, once no call is left.
constexpr std::chrono::seconds kLeavingTime{2};

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const TlsFiles& tls) {
  if (tls.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.client_authority.empty()
          ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
          : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.client_authority;
  options.pem_key_cert_pairs = {{tls.key, tls.certificate}};
  return grpc::SslServerCredentials(options);
}

void SetLimits(int64_t most_message_bytes, grpc::ServerBuilder& builder) {
  const auto set_time = [&builder](const char* name,
                                   std::chrono::milliseconds time) {
    builder.AddChannelArgument(name, static_cast<int>(time.count()));
  };
  set_time(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, serving_limits::kPatience);
  set_time(GRPC_ARG_MAX_CONNECTION_IDLE_MS, serving_limits::kIdleTime);
  // A client may keep its connection alive with pings, as often as it likes.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE,
                             serving_limits::kHeaderBytes);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(most_message_bytes));
  // For the messages that are on their way in. Beyond it, gRPC cancels calls.
  grpc::ResourceQuota quota;
  quota.Resize(serving_limits::HeldBytes(most_message_bytes));
  builder.SetResourceQuota(quota);
}

}  // namespace

// The port is Troupe's own and hands its connections to gRPC, whose listener
// would not say why it cannot bind, and stops for good when descriptors run
// out.
struct RpcServer::Impl : grpc::CallbackGenericService {
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    return RpcCall::Begin(*context, commons);
  }

  void Take(int socket);
  void TurnCallersAway(Clock::time_point deadline);
  void ShutDown(Clock::time_point deadline);

  Options options;
  RpcCommons commons;
  std::unique_ptr<Port> port;
  std::atomic<bool> has_had_client = false;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;
  std::unique_ptr<grpc::Server> server;
};

void RpcServer::Impl::Take(int socket) {
  // A new descriptor is the lowest that is free, so this keeps an eighth of
  // them for loading models and for HTTP.
  if (socket >= port->descriptors() - port->descriptors() / 8) {
    close(socket);
    return;
  }
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters
      connection = {.listener_fd = port->socket(), .fd = socket};
  acceptor->HandleNewConnection(&connection);
  has_had_client = true;
}

// gRPC ends a call that crosses its shutdown with CANCELLED, which no client
// retries. So the calls that are on their way are still taken, and later ones
// get UNAVAILABLE until they stop coming.
void RpcServer::Impl::TurnCallersAway(Clock::time_point deadline) {
  using serving_limits::kDrainGrace;
  std::this_thread::sleep_until(std::min(deadline, Clock::now() + kDrainGrace));
  commons.is_refusing = true;
  deadline = std::min(deadline, Clock::now() + kLongestRefusing);
  while (Clock::now() <
         std::min(deadline, commons.last_arrival.load() + kDrainGrace))
    std::this_thread::sleep_for(kDrainLookInterval);
}

// gRPC alone would wait 20 seconds for a client that does not answer its
// farewell.
void RpcServer::Impl::ShutDown(Clock::time_point deadline) {
  const std::future<void> done =
      std::async(std::launch::async, [this] { server->Shutdown(); });
  Clock::time_point busy = Clock::now();
  while (done.wait_for(kDrainLookInterval) != std::future_status::ready) {
    if (commons.calls > 0) busy = Clock::now();
    if (Clock::now() >= std::min(deadline, busy + kLeavingTime))
      grpc_server_cancel_all_calls(server->c_server());
  }
}

RpcServer::RpcServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

RpcServer::~RpcServer() { Drain(Clock::now()); }

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Listen(Options options) {
  auto impl = std::make_unique<Impl>();
  TROUPE_ASSIGN_OR_RETURN(impl->port, Port::Open(options.address));
  impl->options = std::move(options);
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(impl)));
}

std::string RpcServer::url() const {
  return absl::StrCat(
      impl_->options.tls.certificate.empty() ? "grpc://" : "grpcs://",
      impl_->port->address().ToString());
}

absl::Status RpcServer::Start(Handlers handlers) {
  Impl& impl = *impl_;
  impl.commons.handlers = std::move(handlers);
  impl.commons.most_message_bytes =
      std::min<int64_t>(impl.options.most_message_bytes, INT32_MAX);
  impl.commons.workers = std::make_shared<RpcWorkers>(impl.options.threads);

  grpc::ServerBuilder builder;
  SetLimits(impl.commons.most_message_bytes, builder);
  builder.RegisterCallbackGenericService(&impl);
  impl.acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      CredentialsFor(impl.options.tls));
  impl.server = builder.BuildAndStart();
  if (impl.server == nullptr)
    return Internal("cannot start gRPC; GRPC_VERBOSITY=debug shows why");
  impl.port->Start(
      {.take = std::bind_front(&Impl::Take, &impl), .make_room = [] {}});
  return absl::OkStatus();
}

void RpcServer::Drain(Clock::time_point deadline) {
  Impl& impl = *impl_;
  impl.port->Close();
  if (impl.server == nullptr) return;
  if (impl.has_had_client) impl.TurnCallersAway(deadline);
  impl.ShutDown(deadline);
  impl.commons.workers->Stop();
  impl.acceptor.reset();
  impl.server.reset();
}

}  // namespace troupe
