#include "actors/network/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <utility>

#include "runtime/core/status.h"

namespace troupe {
namespace {

// Several TLS records for each system call.
constexpr size_t kReadBufferBytes = 64 << 10;

void SetTcpOption(int socket, int option, int value) {
  setsockopt(socket, IPPROTO_TCP, option, &value, sizeof(value));
}

int Capped(size_t size) {
  return static_cast<int>(std::min<size_t>(size, INT_MAX));
}

// OpenSSL would blame them on the thread's next read or write.
void ForgetOldErrors() {
  if (ERR_peek_error() != 0) ERR_clear_error();
}

}  // namespace

absl::Status CheckConnecting(const StopSignal& stop) {
  const absl::Status status = stop.Check();
  if (status.ok()) return status;
  return Unavailable(absl::IsDeadlineExceeded(status)
                         ? "it does not answer"
                         : "this process is stopping");
}

Stream::Stream(int socket, std::shared_ptr<const TlsContext> tls, Side side)
    : socket_(socket),
      tls_(std::move(tls)),
      secure_(tls_ != nullptr ? tls_->NewConnection(socket) : nullptr) {
  SetTcpOption(socket_, TCP_NODELAY, 1);
  if (secure_ == nullptr) return;
  SSL_set_default_read_buffer_len(secure_, kReadBufferBytes);
  (side == Side::kAccepting ? SSL_set_accept_state
                            : SSL_set_connect_state)(secure_);
}

Stream::~Stream() {
  SSL_free(secure_);
  if (owns_socket_) close(socket_);
}

int Stream::Disown() {
  owns_socket_ = false;
  return socket_;
}

absl::StatusOr<std::unique_ptr<Stream>> Stream::Connect(
    const NetworkAddress& address, const std::shared_ptr<const TlsContext>& tls,
    const StopSignal& stop) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<SocketAddress> candidates,
                          address.Resolve());
  absl::Status first_error;
  for (const SocketAddress& candidate : candidates) {
    const int socket = ::socket(candidate.family(),
                                SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (socket < 0) {
      first_error.Update(Unavailable(std::strerror(errno)));
      continue;
    }
    auto stream = std::make_unique<Stream>(socket, tls, Side::kConnecting);
    const absl::Status status = stream->ConnectTo(candidate, stop);
    if (status.ok()) return stream;
    if (!absl::IsUnavailable(status)) return status;
    first_error.Update(status);
  }
  return first_error;
}

absl::Status Stream::ConnectTo(const SocketAddress& address,
                               const StopSignal& stop) {
  if (tls_ == nullptr && !address.IsLoopback())
    return InvalidArgument(
        "--insecure and TROUPE_INSECURE are allowed only on loopback");
  int error = connect(socket_, address.get(), address.size) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    TROUPE_RETURN_IF_ERROR(Await(POLLOUT, stop));
    socklen_t size = sizeof(error);
    getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error != 0)
    return Unavailable(error == ECONNREFUSED ? "nothing listens there"
                                             : std::strerror(error));
  while (true) {
    TROUPE_ASSIGN_OR_RETURN(const int16_t events, Handshake());
    if (events == 0) return absl::OkStatus();
    TROUPE_RETURN_IF_ERROR(Await(events, stop));
  }
}

absl::Status Stream::Await(int16_t events, const StopSignal& stop) const {
  pollfd wanted = {socket_, events, 0};
  do {
    TROUPE_RETURN_IF_ERROR(CheckConnecting(stop));
  } while (poll(&wanted, 1, kConnectCheckInterval.count()) <= 0);
  return absl::OkStatus();
}

absl::StatusOr<int16_t> Stream::Handshake() {
  if (tls_ == nullptr) return 0;
  if (secure_ == nullptr)
    return ResourceExhausted("there is no memory for TLS");
  ERR_clear_error();
  switch (SSL_get_error(secure_, SSL_do_handshake(secure_))) {
    case SSL_ERROR_NONE:
      // No sooner, or bytes could wait in the buffer with no event to tell of
      // them.
      SSL_set_read_ahead(secure_, 1);
      return 0;
    case SSL_ERROR_WANT_READ:
      return POLLIN;
    case SSL_ERROR_WANT_WRITE:
      return POLLOUT;
    default:
      break;
  }
  const int reason = ERR_GET_REASON(ERR_peek_last_error());
  ERR_clear_error();
  if (reason == 0 || reason == SSL_R_UNEXPECTED_EOF_WHILE_READING)
    return Unavailable("it closed the connection");
  if (SSL_get_verify_result(secure_) != X509_V_OK) {
    return Unauthenticated("it has other credentials than ", tls_->source(),
                           "; copy the cluster's file there, or set "
                           "TROUPE_CREDENTIALS to the folder of a copy");
  }
  return Unauthenticated(
      "it does not speak Troupe's TLS; if it was started with --insecure, give "
      "that here too");
}

std::optional<size_t> Stream::Moved(ssize_t result) const {
  if (result > 0) return result;
  bool may_retry = result < 0 && (errno == EAGAIN || errno == EINTR);
  if (secure_ != nullptr) {
    const int error = SSL_get_error(secure_, static_cast<int>(result));
    may_retry = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
    // This thread may be a host program's, which uses OpenSSL too.
    if (!may_retry) ERR_clear_error();
  }
  return may_retry ? std::optional<size_t>(0) : std::nullopt;
}

std::optional<size_t> Stream::Read(char* bytes, size_t size) {
  ForgetOldErrors();
  return Moved(secure_ != nullptr ? SSL_read(secure_, bytes, Capped(size))
                                  : recv(socket_, bytes, size, 0));
}

std::optional<size_t> Stream::Write(const char* bytes, size_t size) {
  ForgetOldErrors();
  // TLS writes one record at a time, and each would wake the receiver.
  const bool corked = secure_ != nullptr && size > SSL3_RT_MAX_PLAIN_LENGTH;
  if (corked) SetTcpOption(socket_, TCP_CORK, 1);
  size_t written = 0;
  while (written < size) {
    const std::optional<size_t> moved = Moved(
        secure_ != nullptr
            ? SSL_write(secure_, bytes + written, Capped(size - written))
            : send(socket_, bytes + written, size - written, MSG_NOSIGNAL));
    if (!moved) return std::nullopt;
    if (*moved == 0) break;
    written += *moved;
  }
  if (corked) SetTcpOption(socket_, TCP_CORK, 0);
  return written;
}

bool Stream::HasBuffered() const {
  return secure_ != nullptr && SSL_has_pending(secure_) == 1;
}

}  // namespace troupe
