#include "actors/network/packets.h"

#include <cstring>
#include <utility>

namespace troupe {
namespace {

struct PacketHeader {
  Packet::Kind kind;
  uint32_t count;
  uint64_t offer;
  uint64_t size;
};

}  // namespace

void Packet::AppendTo(std::vector<char>& stream) const {
  const PacketHeader header = {kind, count, offer, bytes.size()};
  const auto* start = reinterpret_cast<const char*>(&header);
  stream.insert(stream.end(), start, start + sizeof(header));
  stream.insert(stream.end(), bytes.begin(), bytes.end());
}

void PacketReader::Append(absl::string_view bytes) {
  buffer_.erase(0, std::exchange(consumed_, 0));
  buffer_.append(bytes.data(), bytes.size());
}

std::optional<Packet> PacketReader::Next() {
  const absl::string_view rest = absl::string_view(buffer_).substr(consumed_);
  PacketHeader header{};
  if (rest.size() < sizeof(header)) return std::nullopt;
  std::memcpy(&header, rest.data(), sizeof(header));
  is_damaged_ = header.kind < Packet::Kind::kHello ||
                header.kind > Packet::Kind::kGoodbye;
  if (is_damaged_ || header.size > rest.size() - sizeof(header))
    return std::nullopt;
  consumed_ += sizeof(header) + header.size;
  return Packet{header.kind, header.count, header.offer,
                rest.substr(sizeof(header), header.size)};
}

}  // namespace troupe
