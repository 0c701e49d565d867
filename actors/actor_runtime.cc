#include "actors/actor_runtime.h"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/io/middleman.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <future>
#include <optional>
#include <utility>
#include <vector>

#include "actors/actor.h"
#include "actors/handoff.h"
#include "actors/network/network_loop.h"

// These never leave the process as CAF messages, so they need no inspectors.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Message)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(absl::Status)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(std::function<void()>)

namespace troupe {
namespace {

constexpr std::chrono::seconds kTimeToStart{1};

using RequestAtom = caf::atom_constant<caf::atom("request")>;
using ReplyAtom = caf::atom_constant<caf::atom("reply")>;
using LostAtom = caf::atom_constant<caf::atom("lost")>;
using ResumeAtom = caf::atom_constant<caf::atom("resume")>;
using StopAtom = caf::atom_constant<caf::atom("stop")>;

// All that an actor's mailbox takes.
using ActorHandle =
    caf::typed_actor<caf::reacts_to<RequestAtom, Message>,
                     caf::reacts_to<ReplyAtom, Message>,
                     caf::reacts_to<LostAtom, HostId, absl::Status>,
                     caf::reacts_to<ResumeAtom, std::function<void()>>,
                     caf::reacts_to<StopAtom>>;

class CafMailbox final : public Mailbox {
 public:
  CafMailbox(ActorHandle handle, std::shared_ptr<Handoff> handoff)
      : handle_(std::move(handle)), handoff_(std::move(handoff)) {}

  void Deliver(Message message) override {
    if (message.kind == Message::Kind::kRequest) {
      Send(RequestAtom::value, std::move(message));
    } else {
      Send(ReplyAtom::value, std::move(message));
    }
  }

  void HostLost(HostId host, const absl::Status& reason) override {
    Send(LostAtom::value, host, reason);
  }

  template <typename... Parts>
  void Send(Parts&&... parts) {
    static_assert(
        caf::response_type<ActorHandle::signatures,
                           caf::detail::strip_and_convert_t<Parts>...>::valid);
    caf::message content = caf::make_message(std::forward<Parts>(parts)...);
    handoff_->BeforeSending();
    caf::anon_send(caf::actor_cast<caf::actor>(handle_), std::move(content));
  }

  void Post(std::function<void()> handler, Clock::duration delay) override {
    if (delay == Clock::duration::zero())
      return Send(ResumeAtom::value, std::move(handler));
    caf::mailbox_element_ptr element =
        caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                  ResumeAtom::value, std::move(handler));
    handoff_->BeforeSending();
    caf::actor_clock& clock = handle_->home_system().clock();
    clock.schedule_message(clock.now() + delay,
                           caf::actor_cast<caf::strong_actor_ptr>(handle_),
                           std::move(element));
  }

 private:
  const ActorHandle handle_;
  const std::shared_ptr<Handoff> handoff_;
};

caf::actor_system_config& Configure(caf::actor_system_config& config,
                                    bool with_network) {
  // Work stealing polls, which costs both latency and idle time.
  config.set("scheduler.policy", caf::atom("sharing"));
  config.set("scheduler.max-threads", 2);
  config.set("logger.verbosity", caf::atom("quiet"));
  if (with_network) {
    config.load<caf::io::middleman>();
    config.set("middleman.workers", 0);
    // Or else CAF starts a thread for an actor that Troupe never uses.
    config.set("middleman.attach-utility-actors", true);
    config.set("middleman.manual-multiplexing", true);
    // A second read would seldom find anything, and costs a system call.
    config.set("middleman.max-consecutive-reads", 1);
  }
  return config;
}

}  // namespace

struct ActorRuntime::State {
  explicit State(bool with_network) : system(Configure(config, with_network)) {
    if (with_network) network_loop.emplace(system.middleman().backend());
  }

  caf::actor_system_config config;
  caf::actor_system system;
  std::optional<NetworkLoop> network_loop;
  std::vector<std::pair<std::shared_ptr<CafMailbox>, std::future<void>>> actors;
};

ActorRuntime::ActorRuntime(bool with_network)
    : state_(std::make_unique<State>(with_network)) {}

ActorRuntime::~ActorRuntime() { StopActors(); }

caf::actor_system& ActorRuntime::system() { return state_->system; }

NetworkLoop* ActorRuntime::network_loop() {
  return state_->network_loop ? &*state_->network_loop : nullptr;
}

void ActorRuntime::Spawn(const std::shared_ptr<Actor>& actor) {
  const auto stopped = std::make_shared<std::promise<void>>();
  const auto handoff = std::make_shared<Handoff>();
  const auto started = std::make_shared<std::promise<void>>();
  // The host keeps the actor until it has stopped.
  const auto behave = [state = actor.get(), handoff, started,
                       stopped](ActorHandle::pointer self) {
    ActorHandle::behavior_type handlers = {
        [=](RequestAtom, const Message& message) {
          handoff->Handle([&] { state->HandleRequest(message); });
        },
        [=](ReplyAtom, const Message& message) {
          handoff->Handle([&] { state->HandleReply(message); });
        },
        [=](LostAtom, HostId host, const absl::Status& reason) {
          handoff->Handle([&] { state->HandleHostLost(host, reason); });
        },
        [=](ResumeAtom, const std::function<void()>& handler) {
          handoff->Handle(handler);
        },
        [=](StopAtom) {
          handoff->Handle([&] { state->HandleStop(); });
          self->quit();
          stopped->set_value();
        },
    };
    started->set_value();
    return handlers;
  };
  const std::future<void> start = started->get_future();
  const auto mailbox =
      std::make_shared<CafMailbox>(state_->system.spawn(behave), handoff);
  // As Handoff does, for the making of the handlers. CAF keeps the messages of
  // an actor that has not started, so giving up loses only that annotation.
  start.wait_for(kTimeToStart);
  actor->mailbox_ = mailbox;
  state_->actors.emplace_back(mailbox, stopped->get_future());
}

void ActorRuntime::StopActors() {
  for (auto& [mailbox, stopped] : state_->actors)
    mailbox->Send(StopAtom::value);
  for (auto& [mailbox, stopped] : state_->actors) stopped.wait();
  state_->actors.clear();
}

}  // namespace troupe
