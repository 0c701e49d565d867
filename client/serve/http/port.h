#ifndef TROUPE_CLIENT_SERVE_HTTP_PORT_H_
#define TROUPE_CLIENT_SERVE_HTTP_PORT_H_

#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "actors/network/network_address.h"

namespace troupe {

// A listening socket that no other process can share, and a thread that
// accepts its connections. One thread calls its methods.
class Port {
 public:
  // Both are called on the port's thread.
  struct Handlers {
    // Takes over a socket, which does not block and has no delay.
    std::function<void(int socket)> take;
    // The process has no descriptor left. The port tries again in a moment.
    std::function<void()> make_room;
  };

  // "0.0.0.0" is every interface, with those of IPv6. This also raises the
  // process's limit on descriptors.
  static absl::StatusOr<std::unique_ptr<Port>> Open(
      const NetworkAddress& address);
  ~Port();

  // As it was given, with the port's real number.
  const NetworkAddress& address() const { return address_; }
  // How many descriptors the process may have.
  int descriptors() const { return descriptors_; }
  // The one that listens. For the handlers, since Close ends it.
  int socket() const { return socket_; }

  void Start(Handlers handlers);

  // Hands over the connections that have arrived, and refuses later ones.
  void Close();

 private:
  Port(int socket, NetworkAddress address);

  void Run(const Handlers& handlers);
  // False if that needs another try later.
  bool AcceptWaiting(const Handlers& handlers);

  const int descriptors_;
  int socket_;
  const int stop_event_;
  const NetworkAddress address_;
  std::thread thread_;
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_SERVE_HTTP_PORT_H_
