#include "actors/network/network_address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "runtime/core/status.h"

namespace troupe {

bool SocketAddress::IsLoopback() const {
  if (family() == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(
        &reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr);
  return ntohl(reinterpret_cast<const sockaddr_in&>(storage).sin_addr.s_addr) >>
             IN_CLASSA_NSHIFT ==
         IN_LOOPBACKNET;
}

absl::StatusOr<NetworkAddress> NetworkAddress::Parse(absl::string_view text) {
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (colon == absl::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port > UINT16_MAX) {
    return InvalidArgument("'", text,
                           "' is not an address such as 127.0.0.1:7400");
  }
  return NetworkAddress{
      std::string(absl::StripSuffix(
          absl::StripPrefix(text.substr(0, colon), "["), "]")),
      static_cast<uint16_t>(port)};
}

NetworkAddress NetworkAddress::Of(int socket) {
  SocketAddress bound = {.size = sizeof(sockaddr_storage)};
  getsockname(socket, reinterpret_cast<sockaddr*>(&bound.storage), &bound.size);
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(bound.get(), bound.size, host.data(), host.size(), nullptr, 0,
              NI_NUMERICHOST);
  // Both families keep the port in the same place.
  return {host.data(),
          ntohs(reinterpret_cast<const sockaddr_in&>(bound.storage).sin_port)};
}

std::string NetworkAddress::ToString() const {
  return host.find(':') != std::string::npos
             ? absl::StrCat("[", host, "]:", port)
             : absl::StrCat(host, ":", port);
}

absl::StatusOr<std::vector<SocketAddress>> NetworkAddress::Resolve() const {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV,
                          .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &found);
      error != 0) {
    return Unavailable("cannot look up '", host, "': ", gai_strerror(error));
  }
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = found; entry != nullptr;
       entry = entry->ai_next) {
    addresses.push_back({.size = entry->ai_addrlen});
    std::memcpy(&addresses.back().storage, entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(found);
  std::stable_partition(
      addresses.begin(), addresses.end(),
      [](const SocketAddress& address) { return address.family() == AF_INET; });
  return addresses;
}

bool NetworkAddress::IsLoopback() const {
  const absl::StatusOr<std::vector<SocketAddress>> addresses = Resolve();
  return addresses.ok() && addresses->front().IsLoopback();
}

absl::StatusOr<NetworkAddress> NetworkAddress::LocalEnd() const {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<SocketAddress> addresses,
                          Resolve());
  const SocketAddress& address = addresses.front();
  const int probe = socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const int error =
      connect(probe, address.get(), address.size) == 0 ? 0 : errno;
  const NetworkAddress local = Of(probe);
  close(probe);
  if (error != 0)
    return Unavailable("there is no route to ", host, ": ",
                       std::strerror(error));
  return NetworkAddress{local.host, 0};
}

}  // namespace troupe
