#include "actors/actor_runtime.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <future>

#include "actors/actor.h"
#include "actors/host.h"

namespace troupe {
namespace {

// Runs whatever it is given as a handler.
class Obedient final : public ActorOf<ClientProtocol> {
 public:
  explicit Obedient(Host& host) : ActorOf(host) {}
  using Actor::Post;
};

TEST(ActorRuntime, SpawnReturnsWhileEveryThreadIsStuck) {
  constexpr std::chrono::seconds kLongerThanSpawn{60};
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  std::promise<void> stuck[2];  // CAF has two threads.
  std::atomic<bool> gave_up = false;
  std::promise<void> handled;
  Host host({});
  for (std::promise<void>& signal : stuck) {
    host.Spawn<Obedient>().Post([&] {
      signal.set_value();
      if (released.wait_for(kLongerThanSpawn) != std::future_status::ready)
        gave_up = true;
    });
    ASSERT_EQ(signal.get_future().wait_for(kLongerThanSpawn),
              std::future_status::ready);
  }

  host.Spawn<Obedient>().Post([&] { handled.set_value(); });
  EXPECT_FALSE(gave_up);
  const std::future<void> done = handled.get_future();
  EXPECT_EQ(done.wait_for(std::chrono::seconds(0)),
            std::future_status::timeout);
  release.set_value();
  EXPECT_EQ(done.wait_for(kLongerThanSpawn), std::future_status::ready);
}

}  // namespace
}  // namespace troupe
