#ifndef TROUPE_RUNTIME_EXECUTOR_STEPS_ADMISSION_H_
#define TROUPE_RUNTIME_EXECUTOR_STEPS_ADMISSION_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/core/mutex.h"
#include "runtime/device/allocator.h"
#include "runtime/messaging/timer.h"

namespace troupe {

// A number that is the same for feeds of about the same sizes, whose runs
// should need about the same memory. Small integer feeds count by their values,
// since they may be shapes.
uint32_t FeedClassOf(absl::Span<const Tensor> feeds);

// Decides when runs may start on a device that has a memory limit.
//
// A run is expected to need what earlier ones of its plan and feed class did,
// and starts when that fits beside what the others may yet take. Runs of
// unknown need start one at a time. A run always starts on an idle device, so
// only one that could never fit fails there. The queue is first come, first
// served, but now and then quick runs pass one that is stuck behind long ones.
//
// An expectation can be wrong. A repeatable run that then finds no memory ends,
// and is run again alone. Any other waits in the allocator for runs to end.
// Either kind waits for what ended runs are still sending.
//
// Thread-safe. It must outlive its tickets.
class Admission {
 public:
  class Ticket;

  // What one plan's runs have needed. Only Admission looks inside.
  class History {
   public:
    // A repeatable plan changes nothing, so that a run may be made twice.
    explicit History(bool is_repeatable) : is_repeatable_(is_repeatable) {}

   private:
    friend class Admission;

    struct Need {
      int64_t bytes = 0;
      Clock::duration time{};
      int runs = 0;
    };

    const bool is_repeatable_;
    absl::flat_hash_map<uint32_t, Need> needs_;  // Under the Admission's mutex.
  };

  Admission(Allocator& memory, Timer& timer);

  // Without a limit, runs need no tickets.
  bool is_needed() const { return is_needed_; }

  // Call this when the last of `runs` that overlapped has ended. The device
  // then keeps idle memory for only a few.
  void NoteRest(int runs);

  // Gives the tensor to hand to a transport in place of `tensor`. A transport
  // may let go of it well after its run has ended, and so is worth waiting for.
  Tensor Depart(Tensor tensor);

 private:
  using Callbacks = std::vector<std::function<void()>>;

  // Transports count under their own locks, and may outlive the Admission.
  struct Departures {
    bool IsAnyUnderWay() const { return ended < begun; }

    std::atomic<uint64_t> begun{0};
    std::atomic<uint64_t> ended{0};
  };

  // Runs `change` under the mutex, admits those that then fit, and tells them.
  template <typename Change>
  void Update(const Change& change, bool may_pass = false);
  void AdmitWaiting(bool may_pass, Callbacks& admitted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Fits(const Ticket& ticket, Clock::time_point now) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static const History::Need* NeedOf(const Ticket& ticket);
  static void Record(const Ticket& ticket);
  static bool IsRepeatable(const Ticket& ticket);

  Allocator& memory_;
  const bool is_needed_;
  const std::shared_ptr<Departures> departures_ =
      std::make_shared<Departures>();
  Mutex mutex_;
  std::list<Ticket*> waiting_ ABSL_GUARDED_BY(mutex_);
  std::list<Ticket*> running_ ABSL_GUARDED_BY(mutex_);
  uint64_t runs_ended_ ABSL_GUARDED_BY(mutex_) = 0;
  Alarm passing_time_;
};

// One run's place in the queue, and then its share of the memory, until it is
// destroyed. Destroying it may admit others, so hold no lock meanwhile.
class Admission::Ticket final : public Allocator::Account {
 public:
  Ticket(Admission& admission, std::shared_ptr<History> history,
         uint32_t feed_class, bool alone);
  ~Ticket() override;

  // Call one of these two, once. `on_admitted` is called on any thread, perhaps
  // before Queue returns, and perhaps as the ticket is being destroyed.
  void Queue(std::function<void()> on_admitted);
  absl::Status Await(const StopSignal& stop);

  // For the run's thread. `stop` ends a wait for room, and must outlive the
  // run.
  void Watch(const StopSignal& stop) { stop_ = &stop; }

  // Takes note of how the run ended. True if it should be repeated alone.
  bool Conclude(const absl::Status& outcome);

 private:
  friend class Admission;

  bool WaitForRoom() override;

  Admission& admission_;
  const std::shared_ptr<History> history_;
  const uint32_t feed_class_;
  const bool alone_;
  const Clock::time_point made_at_ = Clock::now();
  const StopSignal* stop_ = nullptr;

  // Under the Admission's mutex.
  std::list<Ticket*>* list_ = nullptr;
  std::list<Ticket*>::iterator place_;
  std::function<void()> on_admitted_;
  Clock::time_point admitted_at_;
  bool has_had_company_ = false;
  bool is_starving_ = false;
  uint64_t ends_seen_ = 0;  // Of runs and departures, when it last waited.
  CondVar changed_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_STEPS_ADMISSION_H_
