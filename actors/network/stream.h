#ifndef TROUPE_ACTORS_NETWORK_STREAM_H_
#define TROUPE_ACTORS_NETWORK_STREAM_H_

#include <memory>
#include <optional>

#include "actors/network/network_address.h"
#include "actors/network/tls_context.h"
#include "runtime/core/cancellation.h"

namespace troupe {

// A TCP connection, under TLS if it is given a context. Only Connect blocks,
// and nothing raises SIGPIPE.
class Stream {
 public:
  enum class Side { kConnecting, kAccepting };

  // Returns a stream whose handshake is done. A peer with other credentials, or
  // without TLS, is UNAUTHENTICATED.
  static absl::StatusOr<std::unique_ptr<Stream>> Connect(
      const NetworkAddress& address,
      const std::shared_ptr<const TlsContext>& tls, const StopSignal& stop);

  // Takes over `socket`, which must be non-blocking.
  Stream(int socket, std::shared_ptr<const TlsContext> tls, Side side);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  int socket() const { return socket_; }

  // Leaves closing the socket to the caller.
  int Disown();

  // Returns the poll events to wait for before the next call, or 0 when done.
  absl::StatusOr<int16_t> Handshake();

  // How many bytes moved, which may be 0; nothing if the connection has ended.
  // The bytes that Write did not take must start the next call's.
  std::optional<size_t> Read(char* bytes, size_t size);
  std::optional<size_t> Write(const char* bytes, size_t size);

  // Whether Read may have bytes although the socket has none.
  bool HasBuffered() const;

 private:
  absl::Status ConnectTo(const SocketAddress& address, const StopSignal& stop);
  absl::Status Await(int16_t events, const StopSignal& stop) const;
  std::optional<size_t> Moved(ssize_t result) const;

  const int socket_;
  bool owns_socket_ = true;
  const std::shared_ptr<const TlsContext> tls_;
  ssl_st* const secure_;
};

// How often a wait for a connection looks at its StopSignal.
inline constexpr std::chrono::milliseconds kConnectCheckInterval{20};

// UNAVAILABLE once a wait for a connection should end.
absl::Status CheckConnecting(const StopSignal& stop);

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_STREAM_H_
