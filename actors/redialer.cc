#include "actors/redialer.h"

namespace troupe {

void Redialer::Redial(const StepPeer& peer, Callback done) {
  constexpr std::chrono::seconds kPatience{2};
  const Clock::time_point deadline = Clock::now() + kPatience;
  const LockGuard lock(mutex_);
  const auto [attempt, is_new] = attempts_.try_emplace(HostOf(peer.endpoint));
  attempt->second.emplace_back(deadline, std::move(done));
  patience_ends_.RingBy(deadline);
  if (!is_new) return;
  background_.Post([this, peer] {
    const absl::Status outcome = reach_(peer);
    LockGuard held(mutex_);
    const auto ended = attempts_.extract(HostOf(peer.endpoint));
    held.unlock();
    for (const auto& [time, tell] : ended.mapped()) tell(outcome);
  });
}

void Redialer::GiveUpOnOverdue() {
  std::vector<Callback> overdue;
  LockGuard lock(mutex_);
  const Clock::time_point now = Clock::now();
  for (auto& [host, waiters] : attempts_) {
    auto next = waiters.begin();
    for (; next != waiters.end() && next->first <= now; ++next)
      overdue.push_back(std::move(next->second));
    if (next != waiters.end()) patience_ends_.RingBy(next->first);
    waiters.erase(waiters.begin(), next);
  }
  lock.unlock();
  for (const Callback& tell : overdue) tell(Unavailable("it does not answer"));
}

}  // namespace troupe
