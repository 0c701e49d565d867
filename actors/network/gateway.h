#ifndef TROUPE_ACTORS_NETWORK_GATEWAY_H_
#define TROUPE_ACTORS_NETWORK_GATEWAY_H_

#include <atomic>
#include <caf/io/broker.hpp>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "actors/network/handoff.h"
#include "actors/network/packets.h"
#include "actors/network/stream.h"
#include "runtime/messaging/wire_format.h"

namespace troupe {

// The CAF broker that owns a host's connections. It greets peers, carries
// messages to and from them, and gives up on those that fall silent. Its
// handlers run on whichever thread turns the NetworkLoop.
class Gateway final : public caf::io::broker {
 public:
  struct Options {
    Router& router;
    Transport& transport;  // What the routes to peers get.
    TransferLimits limits;
    Clock::duration failure_timeout;
  };

  // A new connection. For one that this host made, `outcome` gets the peer's
  // host once the two have greeted.
  struct Arrival {
    std::shared_ptr<Stream> stream;
    std::shared_ptr<std::promise<absl::StatusOr<HostId>>> outcome;
    bool leads_to_master = false;
  };

  // A message after EncodeMessage.
  struct Departure {
    HostId host = 0;
    std::string head;
    std::vector<Tensor> bulk;
  };

  Gateway(caf::actor_config& config, const Options& options);

  // These three are for any thread.
  void Post(Arrival arrival);
  void Post(Departure departure);
  Clock::duration failure_timeout() const { return failure_timeout_; }

  // Only for the thread that turns the loop. Drops what is for a lost host.
  void Depart(Departure& departure);

  caf::behavior make_behavior() override;

 private:
  using Connection = caf::io::connection_handle;

  // A place in a list of tensors' bytes.
  struct BulkCursor {
    // The next bytes, at most `limit`, all in one tensor.
    absl::Span<char> Take(std::vector<Tensor>& bulk, size_t limit);

    size_t tensor = 0;
    size_t offset = 0;
  };
  struct Outgoing {
    std::vector<Tensor> bulk;
    BulkCursor cursor;
  };
  struct Incoming {
    IncomingMessage message;
    BulkCursor cursor;
  };
  struct Peer {
    Connection connection;
    Arrival arrival;  // Until the greeting.
    HostId host = 0;  // From the greeting.
    PacketReader reader;
    int silent_ticks = 0;
    std::map<uint64_t, Outgoing> outgoing;  // By offer.
    std::map<uint64_t, Incoming> incoming;
  };

  void Mail(caf::message content);
  void Admit(Arrival arrival);
  void Read(Connection connection, absl::string_view bytes);
  void Write(const Peer& peer, const Packet& packet);
  void ScheduleTick();
  void Tick();

  // An error from these two ends the connection.
  absl::Status Greet(Peer& peer, const Packet& packet);
  absl::Status Handle(Peer& peer, const Packet& packet);

  void AcceptHead(Peer& peer, const Packet& packet);
  void SendChunks(Peer& peer, const Packet& credit);
  void AcceptChunk(Peer& peer, const Packet& chunk);

  // Closes the connection, and any other to the same host.
  void Lose(Connection connection, const absl::Status& reason);

  Router& router_;
  Transport& transport_;
  const TransferLimits limits_;
  std::atomic<Clock::duration> failure_timeout_;
  Handoff handoff_;
  std::map<Connection, Peer> peers_;
  std::map<HostId, Peer*> routes_;
  uint64_t last_offer_ = 0;
  uint64_t ticks_ = 0;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_GATEWAY_H_
