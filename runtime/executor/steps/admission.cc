#include "runtime/executor/steps/admission.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/core/status.h"
#include "runtime/device/string_memory.h"

namespace troupe {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// How often quick runs may pass the head of the queue.
constexpr milliseconds kPassingInterval{250};

// How long a run of unknown need holds up the next such. After that, what it
// has wanted so far stands for its need. A run that cannot be repeated has more
// to lose from a wrong guess.
constexpr milliseconds kRepeatableTrial{250};
constexpr seconds kUnrepeatableTrial{5};

// A run that waits for room gives up if no other ends for this long, since they
// may be waiting for it on another device.
constexpr seconds kLongestStarvation{30};

constexpr milliseconds kStopCheckInterval{10};
constexpr size_t kMostFeedClasses = 1024;

// Eight to each doubling.
uint32_t Magnitude(double size) {
  return static_cast<uint32_t>(8 * std::log2(std::abs(size) + 1));
}

}  // namespace

uint32_t FeedClassOf(absl::Span<const Tensor> feeds) {
  constexpr int64_t kLongestShape = 8;
  uint32_t mix = 0;
  const auto add = [&](auto size) {
    mix = mix * 1'000'003 + Magnitude(static_cast<double>(size));
  };
  for (const Tensor& feed : feeds) {
    if (!feed.has_value()) continue;
    add(BytesWithCharacters(feed));
    if (feed.rank() > 1 || feed.size() > kLongestShape) continue;
    if (feed.dtype() == DType::kInt32)
      std::ranges::for_each(feed.flat<int32_t>(), add);
    if (feed.dtype() == DType::kInt64)
      std::ranges::for_each(feed.flat<int64_t>(), add);
  }
  return mix;
}

template <typename Change>
void Admission::Update(const Change& change, bool may_pass) {
  Callbacks admitted;
  {
    const LockGuard lock(mutex_);
    change();
    AdmitWaiting(may_pass, admitted);
    if (!waiting_.empty()) passing_time_.RingAfter(kPassingInterval);
  }
  for (const auto& tell : admitted) tell();
}

Admission::Admission(Allocator& memory, Timer& timer)
    : memory_(memory),
      is_needed_(memory.has_own_limit()),
      passing_time_(timer, [this] { Update([] {}, /*may_pass=*/true); }) {}

void Admission::NoteRest(int runs) {
  // Two callers are often idle at the same moment, and would lose much time.
  constexpr int kRunsToKeepMemoryFor = 2;
  if (runs > kRunsToKeepMemoryFor)
    memory_.Trim(static_cast<double>(kRunsToKeepMemoryFor) / runs);
}

Tensor Admission::Depart(Tensor tensor) {
  // Other elements are copied before a transport has them.
  if (!Allocator::Counts(tensor) || !IsPlain(tensor.dtype())) return tensor;
  ++departures_->begun;
  return *Tensor::Borrow(tensor.dtype(), tensor.shape(), tensor.raw(),
                         [held = tensor, departures = departures_]() mutable {
                           held.Reset();
                           ++departures->ended;
                         });
}

const Admission::History::Need* Admission::NeedOf(const Ticket& ticket) {
  const auto found = ticket.history_->needs_.find(ticket.feed_class_);
  return found != ticket.history_->needs_.end() ? &found->second : nullptr;
}

bool Admission::IsRepeatable(const Ticket& ticket) {
  return ticket.history_->is_repeatable_;
}

void Admission::Record(const Ticket& ticket) {
  auto& needs = ticket.history_->needs_;
  if (needs.size() >= kMostFeedClasses) needs.clear();
  History::Need& need = needs[ticket.feed_class_];
  // A first run also makes what later ones find ready, such as packed weights.
  need.bytes = std::max(need.runs > 1 ? need.bytes : 0, ticket.most_wanted());
  need.time = Clock::now() - ticket.admitted_at_;
  need.runs = std::min(need.runs + 1, 2);
}

bool Admission::Fits(const Ticket& ticket, Clock::time_point now) const {
  // An earlier attempt's tensors also take memory where they arrive.
  if (ticket.alone_ && departures_->IsAnyUnderWay() &&
      now - ticket.made_at_ < kLongestStarvation)
    return false;
  if (running_.empty()) return true;
  if (ticket.alone_) return false;
  const History::Need* known = NeedOf(ticket);
  const Clock::duration trial = IsRepeatable(ticket)
                                    ? Clock::duration(kRepeatableTrial)
                                    : kUnrepeatableTrial;
  int64_t need = known != nullptr ? known->bytes : 0;
  int64_t room = memory_.limit() - memory_.bytes_in_use();
  for (const Ticket* other : running_) {
    if (other->alone_ || other->is_starving_) return false;
    const History::Need* its = NeedOf(*other);
    if (known == nullptr && its == nullptr) {
      if (now - other->admitted_at_ < trial) return false;
      if (other->history_ == ticket.history_)
        need = std::max(need, other->most_wanted());
    }
    room -= std::max(its != nullptr ? its->bytes : 0, other->most_wanted()) -
            other->held();
  }
  return need <= room;
}

void Admission::AdmitWaiting(bool may_pass, Callbacks& admitted) {
  if (waiting_.empty()) return;
  const Clock::time_point now = Clock::now();
  bool is_passing = false;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    Ticket& ticket = **next++;
    const History::Need* need = NeedOf(ticket);
    const bool is_slow = need != nullptr && need->time > kPassingInterval / 2;
    if ((is_passing && is_slow) || !Fits(ticket, now)) {
      if (!may_pass) return;
      is_passing = true;
      continue;
    }
    if (!running_.empty())
      running_.back()->has_had_company_ = ticket.has_had_company_ = true;
    running_.splice(running_.end(), waiting_, ticket.place_);
    ticket.list_ = &running_;
    ticket.admitted_at_ = now;
    ticket.changed_.Signal();
    if (ticket.on_admitted_) admitted.push_back(std::move(ticket.on_admitted_));
  }
}

Admission::Ticket::Ticket(Admission& admission,
                          std::shared_ptr<History> history, uint32_t feed_class,
                          bool alone)
    : Account(admission.memory_),
      admission_(admission),
      history_(std::move(history)),
      feed_class_(feed_class),
      alone_(alone) {}

Admission::Ticket::~Ticket() {
  admission_.Update([this] {
    admission_.mutex_.AssertHeld();
    if (list_ != nullptr) list_->erase(place_);
    if (list_ != &admission_.running_) return;
    ++admission_.runs_ended_;
    for (Ticket* other : admission_.running_) other->changed_.Signal();
  });
}

void Admission::Ticket::Queue(std::function<void()> on_admitted) {
  admission_.Update([&] {
    admission_.mutex_.AssertHeld();
    on_admitted_ = std::move(on_admitted);
    list_ = &admission_.waiting_;
    place_ = list_->insert(list_->end(), this);
  });
}

absl::Status Admission::Ticket::Await(const StopSignal& stop) {
  Queue(nullptr);
  const LockGuard lock(admission_.mutex_);
  while (list_ != &admission_.running_) {
    TROUPE_RETURN_IF_ERROR(
        Annotate(stop.Check(), "waiting for other runs to free memory"));
    changed_.WaitUntil(admission_.mutex_, Clock::now() + kStopCheckInterval);
  }
  return absl::OkStatus();
}

bool Admission::Ticket::Conclude(const absl::Status& outcome) {
  const LockGuard lock(admission_.mutex_);
  if (outcome.ok()) Record(*this);
  return absl::IsResourceExhausted(outcome) && IsRepeatable(*this) &&
         has_had_company_ && most_wanted() <= admission_.memory_.limit();
}

bool Admission::Ticket::WaitForRoom() {
  if (most_wanted() > admission_.memory_.limit()) return false;
  const auto may_free_some = [](const Ticket* run) {
    return !run->is_starving_ && run->held() > 0;
  };
  const Clock::time_point give_up = Clock::now() + kLongestStarvation;
  const LockGuard lock(admission_.mutex_);
  if (IsRepeatable(*this) && has_had_company_) return false;
  const Departures& departures = *admission_.departures_;
  const auto ends = [&] {
    admission_.mutex_.AssertHeld();
    return admission_.runs_ended_ + departures.ended;
  };
  is_starving_ = true;
  while (ends() == ends_seen_ &&
         (departures.IsAnyUnderWay() ||
          std::ranges::any_of(admission_.running_, may_free_some)) &&
         Clock::now() < give_up && (stop_ == nullptr || stop_->Check().ok()))
    changed_.WaitUntil(admission_.mutex_, Clock::now() + kStopCheckInterval);
  is_starving_ = false;
  const uint64_t now_ended = ends();
  return std::exchange(ends_seen_, now_ended) != now_ended;
}

}  // namespace troupe
