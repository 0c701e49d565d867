// Two hosts in one process, joined by a real socket.

#include "actors/network/actor_transport.h"

#include <numeric>
#include <thread>

#include "actors/host.h"
#include "actors/network/packets.h"
#include "runtime/messaging/wire_format.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

constexpr std::chrono::seconds kPatience{60};

TEST(PacketReader, FindsPacketsWhereverTheBytesAreCut) {
  std::vector<char> stream;
  Packet{Packet::Kind::kChunk, 3, 7, "first"}.AppendTo(stream);
  Packet{Packet::Kind::kPing}.AppendTo(stream);
  Packet{Packet::Kind::kMessage, 0, 0, "last"}.AppendTo(stream);
  for (size_t piece = 1; piece <= stream.size(); ++piece) {
    PacketReader reader;
    std::string seen;
    for (size_t start = 0; start < stream.size(); start += piece) {
      reader.Append({&stream[start], std::min(piece, stream.size() - start)});
      while (const std::optional<Packet> packet = reader.Next())
        absl::StrAppend(&seen, packet->count, packet->offer, packet->bytes,
                        ";");
    }
    EXPECT_EQ(seen, "37first;00;00last;") << "in pieces of " << piece;
    EXPECT_FALSE(reader.is_damaged());
  }
}

TEST(PacketReader, StopsAtWhatIsNoPacket) {
  PacketReader reader;
  reader.Append("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
  EXPECT_FALSE(reader.Next());
  EXPECT_TRUE(reader.is_damaged());
}

// Adds up the int64 elements that arrive.
class SummingSink final : public MessageSink {
 public:
  void Deliver(Message message) override {
    const absl::Span<const int64_t> values =
        message.parcels[0].tensor.flat<int64_t>();
    std::lock_guard lock(mutex_);
    sum_ = std::accumulate(values.begin(), values.end(), sum_);
    ++messages_;
    changed_.notify_all();
  }
  void HostLost(HostId /*host*/, const absl::Status& /*reason*/) override {}
  Allocator& allocator() override { return allocator_; }

  int64_t SumOfFirst(int messages) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kPatience, [&] { return messages_ >= messages; });
    return sum_;
  }

 private:
  Allocator allocator_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int messages_ = 0;
  int64_t sum_ = 0;
};

TEST(ActorTransport, CarriesWhatManyThreadsSendWhileOthersPoll) {
  ASSERT_OK_AND_ASSIGN(const std::string credentials,
                       TlsContext::MakeCredentials());
  ASSERT_OK_AND_ASSIGN(const auto tls,
                       TlsContext::Create(credentials, "the test"));
  const Host::Options options = {
      .with_network = true,
      .failure_timeout = kPatience,
      .transfer_limits = {.inline_bytes = 64, .actor_chunk_bytes = 100},
      .tls = tls};
  Host receiver(options);
  Host sender(options);
  const auto sink = std::make_shared<SummingSink>();
  const Endpoint endpoint = receiver.router().NewEndpoint();
  receiver.router().Attach(endpoint, sink);
  ASSERT_OK_AND_ASSIGN(const NetworkAddress address,
                       receiver.network()->Listen({"127.0.0.1", 0}));
  ASSERT_OK(sender.Dial(address));

  constexpr int kThreads = 4;
  constexpr int kLengths = 150;
  const auto send = [&] {
    for (int length = 1; length <= kLengths; ++length) {
      sender.router().Route(
          {.destination = endpoint,
           .parcels = {{.tensor = Tensor::Vector(
                            std::vector<int64_t>(length, length))}}});
      // A thread that has run a task polls for a while.
      (length % 2 == 0 ? sender : receiver).steps().Post([] {});
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) thread = std::jthread(send);
  EXPECT_EQ(sink->SumOfFirst(kThreads * kLengths),
            kThreads * kLengths * (kLengths + 1) * (2 * kLengths + 1) / 6);
}

// Connects to a peer that answers with `bytes`.
absl::Status ConnectToOneThatSays(const std::vector<char>& bytes) {
  std::unique_ptr<Stream> accepted;
  TROUPE_ASSIGN_OR_RETURN(const std::unique_ptr<Listener> listener,
                          Listener::Open({"127.0.0.1", 0}, nullptr, kPatience));
  listener->Start([&](std::unique_ptr<Stream> stream) {
    stream->Write(bytes.data(), bytes.size());
    accepted = std::move(stream);
  });
  return Host({.with_network = true})
      .Dial({"127.0.0.1", listener->port()})
      .status();
}

TEST(ActorTransport, RefusesAnotherVersionAndAnotherProgram) {
  std::vector<char> greeting;
  Packet{Packet::Kind::kHello, kProtocolVersion + 1}.AppendTo(greeting);
  EXPECT_TRUE(FailsWith(ConnectToOneThatSays(greeting),
                        absl::StatusCode::kFailedPrecondition,
                        "another version"));
  EXPECT_TRUE(FailsWith(ConnectToOneThatSays(std::vector<char>(100, 'x')),
                        absl::StatusCode::kUnavailable, "not Troupe"));
}

}  // namespace
}  // namespace troupe
