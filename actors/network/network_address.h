#ifndef TROUPE_ACTORS_NETWORK_NETWORK_ADDRESS_H_
#define TROUPE_ACTORS_NETWORK_NETWORK_ADDRESS_H_

#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace troupe {

struct SocketAddress {
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&storage);
  }
  int family() const { return storage.ss_family; }
  bool IsLoopback() const;

  sockaddr_storage storage{};
  socklen_t size = 0;
};

// "HOST:PORT", or "[HOST]:PORT" for IPv6.
struct NetworkAddress {
  static absl::StatusOr<NetworkAddress> Parse(absl::string_view text);

  // What `socket` is bound to.
  static NetworkAddress Of(int socket);

  std::string ToString() const;

  // Not empty, and IPv4 first. A name that is unknown is UNAVAILABLE.
  absl::StatusOr<std::vector<SocketAddress>> Resolve() const;

  bool IsWildcard() const { return host == "0.0.0.0" || host == "::"; }
  bool IsLoopback() const;

  // This machine's end of the route to here, with port 0. Nothing is sent.
  absl::StatusOr<NetworkAddress> LocalEnd() const;

  std::string host;
  uint16_t port = 0;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_NETWORK_ADDRESS_H_
