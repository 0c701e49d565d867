#include "client/serve/http/http_server.h"

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "client/serve/http/connection.h"
#include "client/serve/http/port.h"
#include "client/serve/http/serving_limits.h"
#include "runtime/core/status.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds kSweepInterval{100};

}  // namespace

// All threads run one io_context, so a connection whose handler computes holds
// up no other.
struct HttpServer::Impl {
  void Take(int socket);
  // Closes the connection that has been spare the longest, if there is one.
  bool Evict() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void Forget(HttpConnection& connection);
  // Has the connections check their deadlines, until the server stops.
  void Sweep();
  void Stop();

  HttpCommons commons;
  int thread_count = 0;
  boost::asio::io_context io;
  std::unique_ptr<Port> port;
  std::vector<std::thread> threads;

  Mutex mutex;
  CondVar changed;
  absl::flat_hash_map<HttpConnection*, std::shared_ptr<HttpConnection>>
      connections ABSL_GUARDED_BY(mutex);
  bool is_stopped ABSL_GUARDED_BY(mutex) = false;
  bool is_sweep_paused ABSL_GUARDED_BY(mutex) = false;
};

void HttpServer::Impl::Take(int socket) {
  const auto connection = std::make_shared<HttpConnection>(io, commons);
  // The other descriptors are for models, workers and gRPC.
  const int most =
      std::min(serving_limits::kConnections, port->descriptors() / 2);
  const LockGuard lock(mutex);
  const bool is_surplus = std::ssize(connections) >= most && !Evict();
  connections.emplace(connection.get(), connection);
  connection->Start(socket, is_surplus);
  if (std::exchange(is_sweep_paused, false)) changed.SignalAll();
}

bool HttpServer::Impl::Evict() {
  HttpConnection* oldest = nullptr;
  Clock::time_point since = kNoDeadline;
  for (const auto& [connection, owner] : connections) {
    if (const Clock::time_point own = connection->spare_since(); own < since) {
      oldest = connection;
      since = own;
    }
  }
  if (oldest != nullptr) oldest->CloseIfSpare();
  return oldest != nullptr;
}

void HttpServer::Impl::Forget(HttpConnection& connection) {
  const LockGuard lock(mutex);
  connections.erase(&connection);
  if (commons.is_draining && connections.empty()) changed.SignalAll();
}

void HttpServer::Impl::Sweep() {
  const LockGuard lock(mutex);
  while (!is_stopped) {
    const Clock::time_point now = Clock::now();
    for (const auto& [connection, owner] : connections) {
      if (commons.is_draining || connection->due() <= now) connection->Check();
    }
    is_sweep_paused = connections.empty();
    changed.WaitUntil(mutex,
                      is_sweep_paused ? kNoDeadline : now + kSweepInterval);
  }
}

void HttpServer::Impl::Stop() {
  {
    const LockGuard lock(commons.gate->mutex);
    commons.gate->is_open = false;
  }
  {
    const LockGuard lock(mutex);
    is_stopped = true;
    changed.SignalAll();
  }
  io.stop();
  for (std::thread& thread : std::exchange(threads, {})) thread.join();
  const LockGuard lock(mutex);
  for (const auto& [connection, owner] : connections) connection->Cut();
  connections.clear();
}

HttpServer::HttpServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

HttpServer::~HttpServer() { Drain(Clock::now()); }

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Listen(
    Options options) {
  auto impl = std::make_unique<Impl>();
  if (!options.tls.certificate.empty()) {
    TROUPE_ASSIGN_OR_RETURN(impl->commons.tls, MakeServerTls(options.tls));
  }
  TROUPE_ASSIGN_OR_RETURN(impl->port, Port::Open(options.address));
  impl->commons.most_body_bytes = options.most_body_bytes;
  impl->commons.log = std::move(options.log);
  impl->thread_count = std::max(options.threads, 1);
  return std::unique_ptr<HttpServer>(new HttpServer(std::move(impl)));
}

std::string HttpServer::url() const {
  return absl::StrCat(impl_->commons.tls ? "https://" : "http://",
                      impl_->port->address().ToString());
}

uint16_t HttpServer::port() const { return impl_->port->address().port; }

void HttpServer::Start(Handlers handlers) {
  Impl& impl = *impl_;
  impl.commons.handlers = std::move(handlers);
  impl.commons.on_closed = std::bind_front(&Impl::Forget, &impl);
  for (int i = 0; i < impl.thread_count; ++i) {
    impl.threads.emplace_back([&impl] {
      const auto work = boost::asio::make_work_guard(impl.io);
      impl.io.run();
    });
  }
  impl.threads.emplace_back([&impl] { impl.Sweep(); });
  impl.port->Start(
      {.take = std::bind_front(&Impl::Take, &impl), .make_room = [&impl] {
         const LockGuard lock(impl.mutex);
         impl.Evict();
       }});
}

void HttpServer::Drain(Clock::time_point deadline) {
  Impl& impl = *impl_;
  // First, or else a client that is sent away would connect again, and be
  // reset.
  impl.port->Close();
  impl.commons.is_draining = true;
  {
    const LockGuard lock(impl.mutex);
    while (!impl.connections.empty() &&
           impl.changed.WaitUntil(impl.mutex, deadline)) {
    }
  }
  impl.Stop();
}

}  // namespace troupe
