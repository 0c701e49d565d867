#include "actors/actor_transport.h"

#include <algorithm>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <cstring>
#include <future>
#include <map>
#include <mutex>
#include <utility>

#include "actors/caf_streams.h"
#include "actors/heartbeats.h"
#include "runtime/core/wire_format.h"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(std::vector<troupe::Tensor>)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(
    std::shared_ptr<std::promise<absl::StatusOr<troupe::HostId>>>)

namespace troupe {
namespace {

// Between gateways. All but the greeting start with the sender's host id.
using HelloAtom =
    caf::atom_constant<caf::atom("hello")>;  // Version, host, gateway.
using MessageAtom =
    caf::atom_constant<caf::atom("message")>;              // A whole message.
using OfferAtom = caf::atom_constant<caf::atom("offer")>;  // Transfer, head.
using CreditAtom =
    caf::atom_constant<caf::atom("credit")>;  // Transfer, chunks; 0 refuses it.
using ChunkAtom = caf::atom_constant<caf::atom("chunk")>;  // Transfer, bytes.
using PingAtom = caf::atom_constant<caf::atom("ping")>;    // Whether to answer.
using GoodbyeAtom = caf::atom_constant<caf::atom("goodbye")>;
// Within the process.
using StartAtom = caf::atom_constant<caf::atom("start")>;  // Host, head, bulk.
using DialAtom = caf::atom_constant<caf::atom("dial")>;  // Request, whether to
                                                         // a master, outcome.
using TickAtom = caf::atom_constant<caf::atom("tick")>;  // Its number.

using DialOutcome = std::shared_ptr<std::promise<absl::StatusOr<HostId>>>;

// A place in a list of tensors' bytes.
class BulkCursor {
 public:
  bool AtEnd(const std::vector<Tensor>& bulk) const {
    return tensor_ == bulk.size();
  }

  // The next bytes, at most `limit`, all in one tensor.
  absl::Span<char> Take(std::vector<Tensor>& bulk, size_t limit) {
    Tensor& tensor = bulk[tensor_];
    const absl::Span<char> bytes(tensor.raw() + offset_,
                                 std::min(limit, tensor.bytes() - offset_));
    offset_ += bytes.size();
    if (offset_ == tensor.bytes()) {
      ++tensor_;
      offset_ = 0;
    }
    return bytes;
  }

 private:
  size_t tensor_ = 0;
  size_t offset_ = 0;
};

}  // namespace

struct ActorTransport::Shared {
  caf::actor Find(HostId host) {
    std::lock_guard lock(mutex);
    const auto found = remote_gateways.find(host);
    return found != remote_gateways.end() ? found->second : caf::actor();
  }

  Transport& transport;
  Router& router;
  const TransferLimits limits;
  std::atomic<Clock::duration> failure_timeout;
  caf::actor gateway;
  std::mutex mutex;  // Guards `remote_gateways`.
  std::map<HostId, caf::actor> remote_gateways;
};

// The one actor that other processes talk to. As a broker it runs on the thread
// that reads the sockets, which saves each message a change of thread.
class ActorTransport::Gateway final : public caf::io::broker {
 public:
  Gateway(caf::actor_config& config, Shared* shared)
      : broker(config), shared_(*shared) {}

  caf::behavior make_behavior() override {
    set_default_handler(caf::drop);
    set_error_handler([](caf::error&) {});
    set_down_handler([this](const caf::down_msg& down) {
      for (const auto& [host, peer] : peers_) {
        if (peer.gateway.address() == down.source)
          return Lose(host, "its process ended or closed the connection");
      }
    });
    Tick();
    return {
        [this](HelloAtom, uint32_t version, HostId host,
               const caf::actor& gateway) {
          if (version == kProtocolVersion) Adopt(host, gateway);
          return caf::make_message(
              kProtocolVersion, self(),
              int64_t{shared_.failure_timeout.load().count()});
        },
        [this](DialAtom, caf::message& connect, bool to_master,
               const DialOutcome& outcome) {
          Dial(std::move(connect), to_master, outcome);
        },
        [this](MessageAtom, HostId host, const std::string& head) {
          if (Hear(host) == nullptr) return;
          std::optional<IncomingMessage> incoming =
              IncomingMessage::Decode(head, shared_.router);
          if (incoming && incoming->bulk().empty())
            std::move(*incoming).Deliver();
        },
        [this](StartAtom, HostId host, std::string& head,
               std::vector<Tensor>& bulk) {
          const auto peer = peers_.find(host);
          if (peer == peers_.end()) return;
          peer->second.outgoing[++last_transfer_].bulk = std::move(bulk);
          caf::anon_send(peer->second.gateway, OfferAtom::value, self(),
                         last_transfer_, std::move(head));
        },
        [this](OfferAtom, HostId host, uint64_t transfer,
               const std::string& head) {
          if (Peer* peer = Hear(host)) AcceptOffer(*peer, transfer, head);
        },
        [this](CreditAtom, HostId host, uint64_t transfer, int32_t credits) {
          if (Peer* peer = Hear(host)) SendChunks(*peer, transfer, credits);
        },
        [this](ChunkAtom, HostId host, uint64_t transfer,
               const std::string& bytes) {
          if (Peer* peer = Hear(host)) AcceptChunk(*peer, transfer, bytes);
        },
        [this](PingAtom, HostId host, bool answer) {
          const Peer* peer = Hear(host);
          if (peer != nullptr && answer)
            caf::anon_send(peer->gateway, PingAtom::value, self(), false);
        },
        [this](GoodbyeAtom, HostId host) { Lose(host, kGaveUp); },
        [this](TickAtom, uint64_t number) {
          if (number == ticks_) Tick();
        },
    };
  }

 private:
  struct Outgoing {
    std::vector<Tensor> bulk;
    BulkCursor cursor;
  };
  struct Incoming {
    IncomingMessage message;
    BulkCursor cursor;
  };
  struct Peer {
    caf::actor gateway;
    int silent_ticks = 0;
    std::map<uint64_t, Outgoing> outgoing;
    std::map<uint64_t, Incoming> incoming;
  };

  HostId self() const { return shared_.router.host(); }

  // The caller has the deadline.
  void Dial(caf::message connect, bool to_master, const DialOutcome& outcome) {
    const auto fail = [outcome](const caf::error&) {
      outcome->set_value(Unavailable("it closed the connection"));
    };
    request(ProtocolBroker(system()), caf::infinite, std::move(connect))
        .then(
            [this, to_master, outcome, fail](
                const caf::node_id&, const caf::strong_actor_ptr& published,
                const std::set<std::string>&) {
              const auto gateway = caf::actor_cast<caf::actor>(published);
              if (!gateway)
                return outcome->set_value(Unavailable("it is not Troupe"));
              request(gateway, caf::infinite, HelloAtom::value,
                      kProtocolVersion, self(),
                      caf::actor_cast<caf::actor>(this))
                  .then(
                      [this, gateway, to_master, outcome](
                          uint32_t version, HostId host, int64_t timeout) {
                        if (version != kProtocolVersion)
                          return outcome->set_value(FailedPrecondition(
                              "it runs another version of Troupe"));
                        if (to_master)
                          SetFailureTimeout(Clock::duration(timeout));
                        Adopt(host, gateway);
                        outcome->set_value(host);
                      },
                      fail);
            },
            fail);
  }

  void SetFailureTimeout(Clock::duration timeout) {
    shared_.failure_timeout = timeout;
    Tick();  // It replaces the one that is due.
  }

  void Adopt(HostId host, const caf::actor& gateway) {
    if (!gateway || host == self() ||
        !peers_.try_emplace(host, Peer{gateway}).second)
      return;
    monitor(gateway);
    {
      std::lock_guard lock(shared_.mutex);
      shared_.remote_gateways[host] = gateway;
    }
    shared_.router.AddRoute(host, &shared_.transport);
  }

  void Lose(HostId host, const std::string& why) {
    auto peer = peers_.extract(host);
    if (peer.empty()) return;
    demonitor(peer.mapped().gateway);
    {
      std::lock_guard lock(shared_.mutex);
      shared_.remote_gateways.erase(host);
    }
    shared_.router.LoseHost(host, Unavailable(why));
  }

  // Null for a host that has been given up on.
  Peer* Hear(HostId host) {
    const auto peer = peers_.find(host);
    if (peer == peers_.end()) return nullptr;
    peer->second.silent_ticks = 0;
    return &peer->second;
  }

  void Tick() {
    std::vector<HostId> silent;
    for (auto& [host, peer] : peers_) {
      if (++peer.silent_ticks >= kTicksUntilLost) {
        silent.push_back(host);
        caf::anon_send(peer.gateway, GoodbyeAtom::value, self());
      } else if (peer.silent_ticks % kTicksBetweenPings == 0) {
        caf::anon_send(peer.gateway, PingAtom::value, self(), true);
      }
    }
    const Clock::duration timeout = shared_.failure_timeout;
    for (HostId host : silent) Lose(host, WasSilentFor(timeout));
    delayed_send(this, timeout / kTicksPerTimeout, TickAtom::value, ++ticks_);
  }

  void AcceptOffer(Peer& peer, uint64_t transfer, const std::string& head) {
    std::optional<IncomingMessage> incoming =
        IncomingMessage::Decode(head, shared_.router);
    const bool wanted = incoming && !incoming->bulk().empty();
    caf::anon_send(peer.gateway, CreditAtom::value, self(), transfer,
                   wanted ? shared_.limits.actor_credits : 0);
    if (wanted) {
      peer.incoming.emplace(transfer, Incoming{*std::move(incoming)});
    } else if (incoming) {
      std::move(*incoming).Deliver();
    }
  }

  void SendChunks(Peer& peer, uint64_t transfer, int credits) {
    const auto found = peer.outgoing.find(transfer);
    if (found == peer.outgoing.end()) return;
    auto& [bulk, cursor] = found->second;
    for (int sent = 0; sent < credits && !cursor.AtEnd(bulk); ++sent) {
      const absl::Span<char> bytes =
          cursor.Take(bulk, shared_.limits.actor_chunk_bytes);
      caf::anon_send(peer.gateway, ChunkMessage(transfer, bytes));
    }
    if (credits == 0 || cursor.AtEnd(bulk)) peer.outgoing.erase(found);
  }

  // Reuses a message that CAF has finished with, since fresh memory for each
  // chunk costs more in page faults than sending it does.
  caf::message ChunkMessage(uint64_t transfer, absl::Span<const char> bytes) {
    auto spare = std::find_if(
        chunks_.begin(), chunks_.end(),
        [](const caf::message& chunk) { return chunk.cvals()->unique(); });
    if (spare == chunks_.end()) {
      if (std::ssize(chunks_) > shared_.limits.actor_credits)
        chunks_.pop_back();
      spare = chunks_.insert(
          chunks_.end(),
          caf::make_message(ChunkAtom::value, self(), transfer, std::string()));
    }
    spare->get_mutable_as<uint64_t>(2) = transfer;
    spare->get_mutable_as<std::string>(3).assign(bytes.data(), bytes.size());
    return *spare;
  }

  void AcceptChunk(Peer& peer, uint64_t transfer, const std::string& bytes) {
    const auto found = peer.incoming.find(transfer);
    if (found == peer.incoming.end()) return;
    auto& [message, cursor] = found->second;
    const absl::Span<char> place = cursor.Take(message.bulk(), bytes.size());
    std::memcpy(place.data(), bytes.data(), place.size());
    if (!cursor.AtEnd(message.bulk()))
      return caf::anon_send(peer.gateway, CreditAtom::value, self(), transfer,
                            1);
    std::move(message).Deliver();
    peer.incoming.erase(found);
  }

  Shared& shared_;
  std::map<HostId, Peer> peers_;
  std::vector<caf::message> chunks_;
  uint64_t last_transfer_ = 0;
  uint64_t ticks_ = 0;
};

ActorTransport::ActorTransport(ActorRuntime& runtime, Router& router,
                               const TransferLimits& limits,
                               Clock::duration failure_timeout,
                               std::shared_ptr<const TlsContext> tls)
    : system_(runtime.system()),
      shared_(new Shared{*this, router, limits, failure_timeout}),
      tls_(std::move(tls)) {
  caf::actor_config config(&system_.middleman().backend());
  shared_->gateway = system_.spawn_class<Gateway, caf::no_spawn_options>(
      config, shared_.get());
}

ActorTransport::~ActorTransport() {
  listener_.reset();
  const caf::scoped_actor waiter(system_);
  caf::anon_send_exit(shared_->gateway, caf::exit_reason::user_shutdown);
  waiter->wait_for(shared_->gateway);
}

absl::StatusOr<NetworkAddress> ActorTransport::Listen(
    const NetworkAddress& address) {
  TROUPE_ASSIGN_OR_RETURN(
      listener_, Listener::Open(address, tls_, shared_->failure_timeout));
  Publish(shared_->gateway, *listener_);
  return NetworkAddress{address.host, listener_->port()};
}

absl::StatusOr<HostId> ActorTransport::Connect(const NetworkAddress& address,
                                               Role role) {
  const StopSignal stop = {
      .aborted = &stopped_connecting_,
      .deadline = Clock::now() + shared_->failure_timeout.load()};
  const auto connect = [&]() -> absl::StatusOr<HostId> {
    TROUPE_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream,
                            Stream::Connect(address, tls_, stop));
    const auto outcome = std::make_shared<DialOutcome::element_type>();
    auto future = outcome->get_future();
    caf::anon_send(shared_->gateway, DialAtom::value,
                   ConnectRequest(system_, std::move(stream), address.port),
                   role == Role::kMaster, outcome);
    while (future.wait_for(kConnectCheckInterval) != std::future_status::ready)
      TROUPE_RETURN_IF_ERROR(CheckConnecting(stop));
    absl::StatusOr<HostId> host = future.get();
    if (tls_ != nullptr || !absl::IsUnavailable(host.status())) return host;
    return Unavailable(
        host.status().message(),
        ", as a cluster does that was started without --insecure");
  };
  const absl::StatusOr<HostId> host = connect();
  return host.ok() ? host
                   : Annotate(host.status(),
                              "cannot connect to " + address.ToString());
}

void ActorTransport::Send(Message message) {
  const HostId host = HostOf(message.destination);
  std::string head;
  std::vector<Tensor> bulk =
      EncodeMessage(message, shared_->limits.inline_bytes, head);
  if (!bulk.empty()) {
    caf::anon_send(shared_->gateway, StartAtom::value, host, std::move(head),
                   std::move(bulk));
  } else if (const caf::actor remote = shared_->Find(host)) {
    caf::anon_send(remote, MessageAtom::value, shared_->router.host(),
                   std::move(head));
  }
}

}  // namespace troupe
