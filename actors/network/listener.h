#ifndef TROUPE_ACTORS_NETWORK_LISTENER_H_
#define TROUPE_ACTORS_NETWORK_LISTENER_H_

#include <functional>
#include <list>
#include <memory>
#include <thread>

#include "actors/network/stream.h"

namespace troupe {

// A port, and a thread that takes its connections through their handshakes. So
// nothing that a stranger sends reaches CAF, or holds up its thread.
class Listener {
 public:
  using Admit = std::function<void(std::unique_ptr<Stream>)>;

  // Without `tls`, only loopback is allowed. A handshake may take `timeout`.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(
      const NetworkAddress& address, std::shared_ptr<const TlsContext> tls,
      Clock::duration timeout);

  ~Listener();

  uint16_t port() const { return NetworkAddress::Of(socket_).port; }

  // Has the thread call `admit` with each stream whose handshake is done.
  void Start(Admit admit);

 private:
  struct Arrival {
    std::unique_ptr<Stream> stream;
    Clock::time_point deadline;
    int16_t events = 0;  // What its handshake waits for.
  };

  Listener(int socket, std::shared_ptr<const TlsContext> tls,
           Clock::duration timeout);

  void Run(const Admit& admit);
  void Accept();

  const int socket_;
  const int stop_event_;
  const std::shared_ptr<const TlsContext> tls_;
  const Clock::duration timeout_;
  std::list<Arrival> arrivals_;  // Oldest first.
  std::thread thread_;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_LISTENER_H_
