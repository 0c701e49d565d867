// The targets that read what other processes send.

#include <memory>
#include <optional>

#include "actors/network/packets.h"
#include "runtime/core/variant.h"
#include "runtime/messaging/wire_format.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/target_support.h"
#include "tests/support/inbox.h"

namespace troupe {
namespace {

// Dead, plain, or a list of others.
Tensor ChoosePayload(Choices& choices) {
  if (choices.OneIn(8)) return {};
  const DType dtype = ChooseType(choices);
  if (!choices.OneIn(4))
    return ChooseTensor(choices, dtype, ChooseShape(choices));
  auto list = std::make_shared<Variant>();
  list->element_dtype = dtype;
  for (int left = choices.Below(3); left > 0; --left)
    list->items.push_back(ChoosePayload(choices));
  return Tensor::Scalar(list);
}

Message ChooseMessage(Choices& choices, Endpoint destination) {
  Message message = {.kind = static_cast<Message::Kind>(choices.Below(6)),
                     .destination = destination};
  if (choices.OneIn(4)) message.status = Aborted(choices.Text());
  for (int left = choices.Below(4); left > 0; --left)
    message.parcels.push_back({.tensor = ChoosePayload(choices)});
  if (choices.OneIn(4))
    message.body = ChooseTensor(choices, DType::kUint8, {choices.Below(64)});
  return message;
}

// The packets in `stream` written out again, and then whether damage followed.
std::pair<std::vector<char>, bool> ReadPackets(absl::string_view stream,
                                               size_t piece) {
  PacketReader reader;
  std::vector<char> packets;
  for (size_t at = 0; at < stream.size(); at += piece) {
    reader.Append(stream.substr(at, piece));
    while (const std::optional<Packet> packet = reader.Next())
      packet->AppendTo(packets);
  }
  return {packets, reader.is_damaged()};
}

}  // namespace

// The framing of a TCP connection.
FuzzTarget PacketTarget(const std::string& /*folder*/) {
  return [](Choices& choices) -> absl::Status {
    std::vector<char> sent;
    for (int left = 1 + choices.Below(4); left > 0; --left) {
      const auto kind = static_cast<Packet::Kind>(
          static_cast<uint32_t>(Packet::Kind::kHello) + choices.Below(7));
      Packet{kind, 1, 2, choices.Text()}.AppendTo(sent);
    }
    std::string stream(sent.begin(), sent.end());
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      MutateBytes(choices, stream);
    const auto whole = ReadPackets(stream, stream.size());
    if (whole != ReadPackets(stream, 1 + choices.Below(40)))
      return Internal("the packets depend on how the bytes arrive");
    if (!stream.starts_with(
            std::string(whole.first.begin(), whole.first.end())))
      return Internal("the packets are not those that were sent");
    return whole.second ? DataLoss("the stream is damaged") : absl::OkStatus();
  };
}

// The heads of messages, which TCP and MPI share.
FuzzTarget MessageTarget(const std::string& /*folder*/) {
  return [](Choices& choices) -> absl::Status {
    Router router;
    const auto mailbox = std::make_shared<Inbox>();
    // Not the router's own, which differs between runs.
    constexpr Endpoint kEndpoint = 1 << 16;
    router.Attach(kEndpoint, mailbox);
    std::string head;
    const int inline_bytes = choices.Among({1000, 16, 0});
    const std::vector<Tensor> sent =
        EncodeMessage(ChooseMessage(choices, kEndpoint), inline_bytes, head);
    for (int left = ChooseChangeCount(choices); left > 0; --left)
      MutateBytes(choices, head);
    std::optional<IncomingMessage> incoming =
        IncomingMessage::Decode(head, router);
    if (!incoming) return NotFound("the message is for nobody");
    for (size_t i = 0; i < incoming->bulk().size(); ++i) {
      Tensor& place = incoming->bulk()[i];
      if (!IsPlain(place.dtype()) || place.size() == 0)
        return Internal("bytes are asked for that no transport can deliver");
      if (i >= sent.size() || place.bytes() != sent[i].bytes() ||
          place.dtype() != sent[i].dtype())
        return Unavailable("the bytes that it waits for never come");
      std::copy_n(sent[i].raw(), place.bytes(), place.raw());
    }
    std::move(*incoming).Deliver();
    // What has arrived can be passed on.
    EncodeMessage(mailbox->last, inline_bytes, head);
    return mailbox->last.status.ok() ? absl::OkStatus()
                                     : Aborted("it carries an error");
  };
}

}  // namespace troupe
