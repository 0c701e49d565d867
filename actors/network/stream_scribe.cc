#include "actors/network/stream_scribe.h"

#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/stream.hpp>
#include <utility>

namespace troupe {
namespace {

namespace network = caf::io::network;

// CAF's buffers and events for one stream. It is its own I/O policy.
class BufferedStream final : public network::stream {
 public:
  BufferedStream(network::default_multiplexer& multiplexer,
                 std::shared_ptr<Stream> bytes)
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
    buffer_type& buffer = wr_buf();
    if (state_.writing || buffer.empty()) return;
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

  const std::shared_ptr<Stream> bytes_;
};

class StreamScribe final : public caf::io::scribe {
 public:
  StreamScribe(network::default_multiplexer& multiplexer,
               std::shared_ptr<Stream> stream)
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

}  // namespace

caf::io::scribe_ptr MakeScribe(network::multiplexer& multiplexer,
                               std::shared_ptr<Stream> stream) {
  return caf::make_counted<StreamScribe>(
      static_cast<network::default_multiplexer&>(multiplexer),
      std::move(stream));
}

}  // namespace troupe
