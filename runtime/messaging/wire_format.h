// Messages as bytes, for the transports between processes. All hosts of a
// cluster run one version of Troupe on little-endian machines.
#ifndef TROUPE_RUNTIME_MESSAGING_WIRE_FORMAT_H_
#define TROUPE_RUNTIME_MESSAGING_WIRE_FORMAT_H_

#include <string>
#include <utility>
#include <vector>

#include "runtime/core/status.h"
#include "runtime/messaging/router.h"

namespace troupe {

// Hosts that differ in this refuse to connect.
inline constexpr uint32_t kProtocolVersion = 8;

// Appends the message's head to `head`, and returns the tensors of more than
// `inline_bytes`, whose bytes must follow it in this order. A message that
// cannot be encoded is replaced by one that carries the error.
std::vector<Tensor> EncodeMessage(const Message& message, int64_t inline_bytes,
                                  std::string& head);

// A message on its way in.
class IncomingMessage {
 public:
  // Tensors get their memory from the destination. If it has none to give, or
  // the head is damaged, the result is a message that carries the error and
  // wants no bulk. Nothing is returned for an endpoint that is not here.
  static std::optional<IncomingMessage> Decode(absl::string_view head,
                                               const Router& router);

  // The tensors that the transport must fill before it calls Deliver.
  std::vector<Tensor>& bulk() { return bulk_; }

  void Deliver() &&;

 private:
  class Reader;

  std::shared_ptr<MessageSink> sink_;
  Message message_;
  std::vector<Tensor> bulk_;
  // Bytes, and their tensor.
  std::vector<std::pair<Tensor, Tensor>> packed_strings_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_MESSAGING_WIRE_FORMAT_H_
