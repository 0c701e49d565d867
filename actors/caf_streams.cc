#include "actors/caf_streams.h"

#include <caf/io/basp_broker.hpp>
#include <caf/io/doorman.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/stream.hpp>
#include <caf/io/scribe.hpp>
#include <caf/send.hpp>
#include <utility>

namespace troupe {
namespace {

namespace network = caf::io::network;

network::default_multiplexer& MultiplexerOf(caf::actor_system& system) {
  return static_cast<network::default_multiplexer&>(
      system.middleman().backend());
}

// CAF's buffers and events for one stream. It is its own I/O policy.
class BufferedStream final : public network::stream {
 public:
  BufferedStream(network::default_multiplexer& multiplexer,
                 std::unique_ptr<Stream> bytes)
      : stream(multiplexer, bytes->Disown()), bytes_(std::move(bytes)) {}

  void handle_event(network::operation operation) override {
    handle_event_impl(operation, *this);
  }

  // NOLINTBEGIN(readability-identifier-naming)
  network::rw_state read_some(size_t& moved, int /*socket*/, void* bytes,
                              size_t size) {
    return Report(bytes_->Read(static_cast<char*>(bytes), size), moved);
  }
  network::rw_state write_some(size_t& moved, int /*socket*/, const void* bytes,
                               size_t size) {
    return Report(bytes_->Write(static_cast<const char*>(bytes), size), moved);
  }
  bool must_read_more(int /*socket*/, size_t /*wanted*/) {
    return bytes_->HasBuffered();
  }
  // NOLINTEND(readability-identifier-naming)

  // Spares a message that fits the socket a round of the event loop.
  void WriteAtOnce() {
    if (state_.writing) return;
    buffer_type& buffer = wr_buf();
    const size_t written =
        bytes_->Write(buffer.data(), buffer.size()).value_or(0);
    buffer.erase(buffer.begin(),
                 buffer.begin() + static_cast<ptrdiff_t>(written));
  }

  // CAF would wait for ever for a frozen peer to take what is left.
  void graceful_shutdown() override {
    if (state_.writing) shutdown(fd(), SHUT_RDWR);
    stream::graceful_shutdown();
  }

 private:
  static network::rw_state Report(std::optional<size_t> result, size_t& moved) {
    moved = result.value_or(0);
    return result ? network::rw_state::success : network::rw_state::failure;
  }

  const std::unique_ptr<Stream> bytes_;
};

class StreamScribe final : public caf::io::scribe {
 public:
  StreamScribe(network::default_multiplexer& multiplexer,
               std::unique_ptr<Stream> stream)
      : scribe(caf::io::connection_handle::from_int(stream->socket())),
        stream_(multiplexer, std::move(stream)) {}

  void configure_read(caf::io::receive_policy::config config) override {
    stream_.configure_read(config);
    if (!std::exchange(started_, true)) stream_.start(this);
  }
  void flush() override {
    stream_.WriteAtOnce();
    stream_.flush(this);
  }
  void graceful_shutdown() override {
    stream_.graceful_shutdown();
    detach(&stream_.backend(), /*invoke_disconnect_message=*/false);
  }
  void ack_writes(bool enable) override { stream_.ack_writes(enable); }
  std::vector<char>& wr_buf() override { return stream_.wr_buf(); }
  std::vector<char>& rd_buf() override { return stream_.rd_buf(); }
  void add_to_loop() override { stream_.activate(this); }
  void remove_from_loop() override { stream_.passivate(); }
  // CAF wants these only for its logs.
  std::string addr() const override { return {}; }
  uint16_t port() const override { return 0; }

 private:
  BufferedStream stream_;
  bool started_ = false;
};

caf::io::scribe_ptr MakeScribe(network::default_multiplexer& multiplexer,
                               std::unique_ptr<Stream> stream) {
  return caf::make_counted<StreamScribe>(multiplexer, std::move(stream));
}

// Stands for a Listener, which has the socket, so CAF has nothing to watch.
class ListenerDoorman final : public caf::io::doorman {
 public:
  explicit ListenerDoorman(uint16_t port)
      : doorman(caf::io::accept_handle::from_int(port)), port_(port) {}

  // On the multiplexer's thread.
  void Admit(network::default_multiplexer& multiplexer,
             std::unique_ptr<Stream> stream) {
    if (detached()) return;
    const caf::io::scribe_ptr scribe =
        MakeScribe(multiplexer, std::move(stream));
    parent()->add_scribe(scribe);
    doorman::new_connection(&multiplexer, scribe->hdl());
  }

  void graceful_shutdown() override {
    detach(nullptr, /*invoke_disconnect_message=*/false);
  }
  uint16_t port() const override { return port_; }
  std::string addr() const override { return {}; }
  bool new_connection() override { return false; }
  void launch() override {}
  void add_to_loop() override {}
  void remove_from_loop() override {}

 private:
  const uint16_t port_;
};

}  // namespace

caf::actor ProtocolBroker(caf::actor_system& system) {
  return system.middleman().named_broker<caf::io::basp_broker>(
      caf::atom("BASP"));
}

caf::message ConnectRequest(caf::actor_system& system,
                            std::unique_ptr<Stream> stream, uint16_t port) {
  return caf::make_message(caf::connect_atom::value,
                           MakeScribe(MultiplexerOf(system), std::move(stream)),
                           port);
}

void Publish(const caf::actor& actor, Listener& listener) {
  network::default_multiplexer& multiplexer =
      MultiplexerOf(actor->home_system());
  const auto doorman = caf::make_counted<ListenerDoorman>(listener.port());
  caf::anon_send(ProtocolBroker(actor->home_system()), caf::publish_atom::value,
                 caf::io::doorman_ptr(doorman), listener.port(),
                 caf::actor_cast<caf::strong_actor_ptr>(actor),
                 std::set<std::string>());
  listener.Start([&multiplexer, doorman](std::unique_ptr<Stream> stream) {
    multiplexer.post(
        [&multiplexer, doorman, stream = std::move(stream)]() mutable {
          doorman->Admit(multiplexer, std::move(stream));
        });
  });
}

}  // namespace troupe
