// How the bytes of a connection between two hosts divide into packets.
#ifndef TROUPE_ACTORS_NETWORK_PACKETS_H_
#define TROUPE_ACTORS_NETWORK_PACKETS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace troupe {

struct Packet {
  enum class Kind : uint32_t {
    kHello = 0x70757254,  // Each side's first. `count` is its version.
    kMessage,             // The head of a message that has no large tensors.
    kOffer,               // The head of one that has.
    kCredit,              // Asks for `count` chunks; 0 refuses the offer.
    kChunk,               // The next bytes of an offer's tensors.
    kPing,                // Wants another in answer if `count` is 1.
    kGoodbye,             // The sender has given up on the receiver.
  };

  void AppendTo(std::vector<char>& stream) const;

  Kind kind = Kind::kPing;
  uint32_t count = 0;
  uint64_t offer = 0;
  absl::string_view bytes;
};

// Gathers packets from bytes as they come. Its memory grows with the bytes that
// have arrived, and never with a size that the peer announces.
class PacketReader {
 public:
  void Append(absl::string_view bytes);

  // The next whole packet, whose bytes last until the next Append.
  std::optional<Packet> Next();

  // Whether Next has met something that is no packet. Nothing follows that.
  bool is_damaged() const { return is_damaged_; }

 private:
  std::string buffer_;
  size_t consumed_ = 0;
  bool is_damaged_ = false;
};

}  // namespace troupe

#endif  // TROUPE_ACTORS_NETWORK_PACKETS_H_
