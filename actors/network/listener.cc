#include "actors/network/listener.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>
#include <vector>

#include "runtime/core/status.h"

namespace troupe {
namespace {

// Past this the oldest is closed, so silent strangers cannot use up the
// process's file descriptors.
constexpr size_t kMaxHandshakes = 256;
constexpr std::chrono::milliseconds kHandshakeCheckInterval{100};

}  // namespace

Listener::Listener(int socket, std::shared_ptr<const TlsContext> tls,
                   Clock::duration timeout)
    : socket_(socket),
      stop_event_(eventfd(0, EFD_CLOEXEC)),
      tls_(std::move(tls)),
      timeout_(timeout) {}

Listener::~Listener() {
  eventfd_write(stop_event_, 1);
  if (thread_.joinable()) thread_.join();
  close(stop_event_);
  close(socket_);
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(
    const NetworkAddress& address, std::shared_ptr<const TlsContext> tls,
    Clock::duration timeout) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<SocketAddress> candidates,
                          address.Resolve());
  const SocketAddress& chosen = candidates.front();
  if (tls == nullptr && !chosen.IsLoopback()) {
    return InvalidArgument(
        "--insecure and TROUPE_INSECURE are allowed only on loopback, not on ",
        address.ToString());
  }
  const int socket =
      ::socket(chosen.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  std::unique_ptr<Listener> listener(
      new Listener(socket, std::move(tls), timeout));
  const int on = 1;
  if (socket < 0 || listener->stop_event_ < 0 ||
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(socket, chosen.get(), chosen.size) != 0 ||
      listen(socket, SOMAXCONN) != 0) {
    return FailedPrecondition(
        "cannot listen on ", address.ToString(), ": ", std::strerror(errno),
        "; choose another address with --listen, where port 0 is any free one");
  }
  return listener;
}

void Listener::Start(Admit admit) {
  thread_ = std::thread([this, admit = std::move(admit)] { Run(admit); });
}

void Listener::Run(const Admit& admit) {
  while (true) {
    std::vector<pollfd> watched = {{stop_event_, POLLIN, 0},
                                   {socket_, POLLIN, 0}};
    for (const Arrival& arrival : arrivals_)
      watched.push_back({arrival.stream->socket(), arrival.events, 0});
    poll(watched.data(), watched.size(),
         arrivals_.empty() ? -1
                           : static_cast<int>(kHandshakeCheckInterval.count()));
    if (watched[0].revents != 0) return;
    size_t index = 2;
    arrivals_.remove_if([&](Arrival& arrival) {
      if (watched[index++].revents != 0) {
        const absl::StatusOr<int16_t> events = arrival.stream->Handshake();
        arrival.events = events.value_or(0);
        if (events.ok() && *events == 0) admit(std::move(arrival.stream));
      }
      return arrival.events == 0 || Clock::now() >= arrival.deadline;
    });
    if (watched[1].revents != 0) Accept();
  }
}

void Listener::Accept() {
  const int socket =
      accept4(socket_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (socket < 0) {
    // The connection stays queued, so polling again at once would spin.
    if (errno == EMFILE || errno == ENFILE)
      std::this_thread::sleep_for(kHandshakeCheckInterval);
    return;
  }
  if (arrivals_.size() == kMaxHandshakes) arrivals_.pop_front();
  // It is writable at once, which starts its handshake.
  arrivals_.push_back(
      {std::make_unique<Stream>(socket, tls_, Stream::Side::kAccepting),
       Clock::now() + timeout_, POLLOUT});
}

}  // namespace troupe
