// The terms in which protocols.h declares what each actor takes.
#ifndef TROUPE_ACTORS_PROTOCOL_H_
#define TROUPE_ACTORS_PROTOCOL_H_

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "runtime/messaging/transport.h"

namespace troupe {
namespace pb {
class Done;
}  // namespace pb

// Where an actor of protocol `P` is.
template <typename P>
struct Address {
  Endpoint endpoint = 0;
};

// Who waits for a `Reply`, and to which of its requests.
template <typename Reply>
struct Caller {
  Endpoint endpoint = 0;
  uint64_t request = 0;
};

// A message, and tensors that travel beside it as those of a step do: by handle
// within a process, and in chunks between processes.
template <typename Proto>
struct WithTensors {
  Proto message;
  std::vector<Tensor> tensors;
};

// One line of a protocol: a request, its reply, and the handler that the
// actor's state class must define. Each is a protobuf message, alone or
// WithTensors.
template <typename Request, typename Reply = pb::Done>
class Takes {
 public:
  using Taken = Request;

  // Runs on the actor, and must lead to one Respond, now or later.
  virtual void On(Caller<Reply> caller, Request request) = 0;

 protected:
  ~Takes() = default;
};

// All that an actor takes, as a list of Takes. A protocol derives from this and
// gives itself a `kName`.
template <typename... Line>
class Protocol : public Line... {
 public:
  using Lines = Protocol;

  template <typename Request>
  static constexpr uint64_t IndexOf() {
    uint64_t index = 0;
    (void)((!std::is_same_v<Request, typename Line::Taken> && ++index) && ...);
    return index;
  }

 protected:
  ~Protocol() = default;
};

namespace internal {

template <typename Request, typename Reply>
Reply ReplyOfLine(const Takes<Request, Reply>* protocol);

constexpr uint64_t HashOf(absl::string_view name) {
  uint64_t hash = 0;
  for (const char letter : name) hash = hash * 31 + letter;
  return hash;
}

}  // namespace internal

// The reply of protocol `P` to `Request`. It does not compile, and so neither
// does any way of asking, if `P` does not take that request.
template <typename P, typename Request>
using ReplyTo = decltype(internal::ReplyOfLine<Request>(std::declval<P*>()));

// What a request is known by on the wire. It differs between protocols, so an
// actor refuses what was meant for another kind of actor.
template <typename P, typename Request>
constexpr uint64_t RequestTypeOf() {
  // At run time Clang may take the name's two ends from different copies of it.
  constexpr uint64_t kProtocol = internal::HashOf(P::kName);
  return kProtocol << 8 | P::template IndexOf<Request>();
}

}  // namespace troupe

#endif  // TROUPE_ACTORS_PROTOCOL_H_
