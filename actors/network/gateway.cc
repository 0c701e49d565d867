#include "actors/network/gateway.h"

#include <algorithm>
#include <caf/send.hpp>
#include <cstring>
#include <utility>

#include "actors/network/heartbeats.h"
#include "actors/network/stream_scribe.h"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Gateway::Arrival)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Gateway::Departure)

namespace troupe {
namespace {

using TickAtom = caf::atom_constant<caf::atom("tick")>;  // Its number.

// One TLS record. CAF clears this many bytes before each read.
constexpr size_t kBytesToRead = 16 << 10;

struct Greeting {
  HostId host;
  Clock::duration failure_timeout;
};

absl::Status NotTroupe() { return Unavailable("it is not Troupe"); }

}  // namespace

absl::Span<char> Gateway::BulkCursor::Take(std::vector<Tensor>& bulk,
                                           size_t limit) {
  Tensor& current = bulk[tensor];
  const absl::Span<char> bytes(current.raw() + offset,
                               std::min(limit, current.bytes() - offset));
  offset += bytes.size();
  if (offset == current.bytes()) *this = {tensor + 1, 0};
  return bytes;
}

Gateway::Gateway(caf::actor_config& config, const Options& options)
    : broker(config),
      router_(options.router),
      transport_(options.transport),
      limits_(options.limits),
      failure_timeout_(options.failure_timeout) {}

void Gateway::Post(Arrival arrival) {
  Mail(caf::make_message(std::move(arrival)));
}

void Gateway::Post(Departure departure) {
  Mail(caf::make_message(std::move(departure)));
}

void Gateway::Mail(caf::message content) {
  handoff_.BeforeSending();
  caf::anon_send(caf::actor_cast<caf::actor>(this), std::move(content));
}

caf::behavior Gateway::make_behavior() {
  set_default_handler(caf::drop);
  Tick();
  return {
      [this](Arrival& arrival) {
        handoff_.Handle([&] { Admit(std::move(arrival)); });
      },
      [this](Departure& departure) {
        handoff_.Handle([&] { Depart(departure); });
      },
      [this](const caf::io::new_data_msg& data) {
        Read(data.handle, {data.buf.data(), data.buf.size()});
      },
      [this](const caf::io::connection_closed_msg& closed) {
        Lose(closed.handle,
             Unavailable("its process ended or closed the connection"));
      },
      [this](TickAtom, uint64_t number) {
        if (number == ticks_) Tick();
      },
  };
}

void Gateway::Admit(Arrival arrival) {
  const caf::io::scribe_ptr scribe =
      MakeScribe(backend(), std::move(arrival.stream));
  const Connection connection = scribe->hdl();
  add_scribe(scribe);
  configure_read(connection, caf::io::receive_policy::at_most(kBytesToRead));
  const Greeting greeting = {router_.host(), failure_timeout_};
  Write(
      peers_[connection] = {connection, std::move(arrival)},
      {.kind = Packet::Kind::kHello,
       .count = kProtocolVersion,
       .bytes = {reinterpret_cast<const char*>(&greeting), sizeof(greeting)}});
}

void Gateway::Write(const Peer& peer, const Packet& packet) {
  // CAF forgets a connection before it says that it has closed.
  if (!valid(peer.connection)) return;
  packet.AppendTo(wr_buf(peer.connection));
  flush(peer.connection);
}

void Gateway::Depart(Departure& departure) {
  const auto route = routes_.find(departure.host);
  if (route == routes_.end()) return;
  Peer& peer = *route->second;
  if (departure.bulk.empty())
    return Write(peer,
                 {.kind = Packet::Kind::kMessage, .bytes = departure.head});
  peer.outgoing[++last_offer_].bulk = std::move(departure.bulk);
  Write(peer, {.kind = Packet::Kind::kOffer,
               .offer = last_offer_,
               .bytes = departure.head});
}

void Gateway::Read(Connection connection, absl::string_view bytes) {
  const auto found = peers_.find(connection);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  peer.reader.Append(bytes);
  while (const std::optional<Packet> packet = peer.reader.Next()) {
    const absl::Status status =
        peer.host == 0 ? Greet(peer, *packet) : Handle(peer, *packet);
    if (!status.ok()) return Lose(connection, status);
  }
  if (peer.reader.is_damaged()) return Lose(connection, NotTroupe());
  if (peer.host != 0) peer.silent_ticks = 0;
}

absl::Status Gateway::Greet(Peer& peer, const Packet& packet) {
  if (packet.kind != Packet::Kind::kHello) return NotTroupe();
  if (packet.count != kProtocolVersion)
    return FailedPrecondition("it runs another version of Troupe");
  Greeting greeting{};
  if (packet.bytes.size() != sizeof(greeting)) return NotTroupe();
  std::memcpy(&greeting, packet.bytes.data(), sizeof(greeting));
  if (greeting.host == 0 || greeting.failure_timeout <= Clock::duration::zero())
    return NotTroupe();
  if (greeting.host == router_.host()) return Unavailable("it is this process");
  peer.host = greeting.host;
  if (peer.arrival.leads_to_master) {
    failure_timeout_ = greeting.failure_timeout;
    ScheduleTick();
  }
  if (routes_.try_emplace(peer.host, &peer).second)
    router_.AddRoute(peer.host, &transport_);
  if (const auto outcome = std::exchange(peer.arrival.outcome, nullptr))
    outcome->set_value(peer.host);
  return absl::OkStatus();
}

absl::Status Gateway::Handle(Peer& peer, const Packet& packet) {
  switch (packet.kind) {
    case Packet::Kind::kMessage:
    case Packet::Kind::kOffer:
      AcceptHead(peer, packet);
      break;
    case Packet::Kind::kCredit:
      SendChunks(peer, packet);
      break;
    case Packet::Kind::kChunk:
      AcceptChunk(peer, packet);
      break;
    case Packet::Kind::kPing:
      if (packet.count == 1) Write(peer, {Packet::Kind::kPing});
      break;
    case Packet::Kind::kGoodbye:
      return Unavailable(kGaveUp);
    case Packet::Kind::kHello:
      return NotTroupe();
  }
  return absl::OkStatus();
}

void Gateway::AcceptHead(Peer& peer, const Packet& packet) {
  std::optional<IncomingMessage> message =
      IncomingMessage::Decode(packet.bytes, router_);
  const bool wants_bulk = message && !message->bulk().empty();
  if (message && !wants_bulk) std::move(*message).Deliver();
  if (packet.kind != Packet::Kind::kOffer) return;
  if (wants_bulk)
    peer.incoming.emplace(packet.offer, Incoming{*std::move(message)});
  Write(peer, {Packet::Kind::kCredit,
               static_cast<uint32_t>(wants_bulk ? limits_.actor_credits : 0),
               packet.offer});
}

void Gateway::SendChunks(Peer& peer, const Packet& credit) {
  const auto found = peer.outgoing.find(credit.offer);
  if (found == peer.outgoing.end()) return;
  auto& [bulk, cursor] = found->second;
  for (uint32_t sent = 0; sent < credit.count && cursor.tensor < bulk.size();
       ++sent) {
    const absl::Span<char> bytes = cursor.Take(bulk, limits_.actor_chunk_bytes);
    Write(peer, {.kind = Packet::Kind::kChunk,
                 .offer = credit.offer,
                 .bytes = {bytes.data(), bytes.size()}});
  }
  if (credit.count == 0 || cursor.tensor == bulk.size())
    peer.outgoing.erase(found);
}

void Gateway::AcceptChunk(Peer& peer, const Packet& chunk) {
  const auto found = peer.incoming.find(chunk.offer);
  if (found == peer.incoming.end()) return;
  auto& [message, cursor] = found->second;
  const absl::Span<char> place =
      cursor.Take(message.bulk(), chunk.bytes.size());
  std::memcpy(place.data(), chunk.bytes.data(), place.size());
  if (cursor.tensor < message.bulk().size())
    return Write(peer, {Packet::Kind::kCredit, 1, chunk.offer});
  std::move(message).Deliver();
  peer.incoming.erase(found);
}

// It replaces the one that is due. It has no sender: CAF can leave a message in
// the mailbox of an actor that ends, and one from that actor would keep it.
void Gateway::ScheduleTick() {
  caf::actor_clock& timer = system().clock();
  timer.schedule_message(
      timer.now() + failure_timeout() / kTicksPerTimeout, ctrl(),
      caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                TickAtom::value, ++ticks_));
}

void Gateway::Tick() {
  std::vector<Connection> silent;
  for (auto& [connection, peer] : peers_) {
    // One that dials has a deadline of its own, which is to come first.
    const int patience = kTicksUntilLost * (peer.arrival.outcome ? 2 : 1);
    if (++peer.silent_ticks >= patience) {
      silent.push_back(connection);
      Write(peer, {Packet::Kind::kGoodbye});
    } else if (peer.silent_ticks % kTicksBetweenPings == 0) {
      Write(peer, {Packet::Kind::kPing, 1});
    }
  }
  for (Connection connection : silent)
    Lose(connection, Unavailable(WasSilentFor(failure_timeout_)));
  ScheduleTick();
}

void Gateway::Lose(Connection connection, const absl::Status& reason) {
  const auto found = peers_.find(connection);
  if (found == peers_.end()) return;
  const HostId host = found->second.host;
  if (const auto& outcome = found->second.arrival.outcome)
    outcome->set_value(reason);
  routes_.erase(host);
  std::erase_if(peers_, [&](const auto& entry) {
    const bool ends =
        entry.first == connection || (host != 0 && entry.second.host == host);
    if (ends) close(entry.first);
    return ends;
  });
  if (host != 0) router_.LoseHost(host, reason);
}

}  // namespace troupe
