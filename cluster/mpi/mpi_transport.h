#ifndef TROUPE_CLUSTER_MPI_MPI_TRANSPORT_H_
#define TROUPE_CLUSTER_MPI_MPI_TRANSPORT_H_

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "cluster/mpi/mpi_ranks.h"
#include "runtime/core/cancellation.h"
#include "runtime/core/mutex.h"
#include "runtime/messaging/wire_format.h"

namespace troupe {

// Carries messages between the ranks of a communicator. Nothing moves unless
// some thread calls Poll. Thread-safe.
//
// A short head is one MPI message, for which a receive is always posted. A
// longer one follows a notice of its size, so that a peer that freezes halfway
// cannot hold up that receive. A message with large tensors goes in three
// parts: its head; the receiver's answer, once it has made the tensors and
// posted receives into them; and the bytes, straight from the sender's tensors.
// A single tensor of moderate size needs no answer, so that its receiver can
// fetch it while its sender computes.
class MpiTransport final : public Transport {
 public:
  // Collective. Adds a route to each other rank's host. Once two ranks have
  // exchanged a message, each is lost to the other if it is silent for
  // `failure_timeout`.
  MpiTransport(const MpiRanks& ranks, Router& router,
               const TransferLimits& limits, Clock::duration failure_timeout);

  int size() const { return static_cast<int>(hosts_.size()); }
  HostId host_of(int rank) const { return hosts_[rank]; }

  TransportKind kind() const override { return TransportKind::kMpi; }
  void Send(Message message) override;

  // Returns whether anything happened or is under way.
  bool Poll();

  // Collective: returns true when every rank has called it, or false at the
  // deadline. Messages keep moving meanwhile.
  bool Barrier(Clock::time_point deadline);

  // Collective: finishes what is under way and frees the communicators.
  // Returns false if a rank is lost or does not come in time.
  bool Close();

 private:
  using Request = MpiModule::Request;

  // Below the eager limit of every network that MPI runs on.
  static constexpr int kShortBytes = 1024;

  enum Tag : int { kWhole, kNotice, kAnswer, kHeartbeat, kGoodbye };

  struct Peer {
    int silent_ticks = 0;
    bool watched = false;
    bool lost = false;
  };

  struct Notice {
    uint64_t offer = 0;  // 0 if no tensors follow the head.
    uint64_t head_bytes = 0;
    uint64_t unasked_bytes = 0;  // Of a tensor that waits for no answer.
  };

  // An MPI message that is under way, and the memory that it needs.
  struct Sending {
    std::vector<Request> requests;
    std::string bytes;
    Tensor tensor;
    int rank = 0;
  };
  struct Arriving {
    std::vector<Request> requests;
    std::string bytes;
    int rank = 0;
    Notice notice;
  };
  struct Filling {
    std::vector<Request> requests;
    std::optional<IncomingMessage> message;
    std::string discarded;  // In place of a message that is not wanted.
    int rank = 0;
  };
  struct Answer {
    uint64_t offer;
    uint64_t chunk_bytes;  // 0 refuses the offer.
  };

  using Arrived = absl::InlinedVector<IncomingMessage, 1>;

  // Drops those that are done, and returns whether all were.
  bool Completed(std::vector<Request>& requests) const;

  // These poll until they succeed, or return false at the deadline.
  bool Await(Request request, Clock::time_point deadline);
  bool Settle(Clock::time_point deadline);

  Sending& NewSending(int rank) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendLast(Tag tag) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  template <typename T>
  void Signal(int rank, Tag tag, const T& content)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Tick() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Lose(int rank, const std::string& why)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool ReceiveShort(Arrived& arrived) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeNotice(int rank, const Notice& notice)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeAnswer(int rank, const Answer& answer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeHead(int rank, const Notice& notice, absl::string_view head,
                Arrived& arrived) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Collect(Arrived& arrived) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Idle() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return sending_.empty() && arriving_.empty() && filling_.empty() &&
           offered_.empty();
  }

  const MpiModule& mpi_;
  Router& router_;
  const TransferLimits limits_;
  const Clock::duration failure_timeout_;
  // Copies keep these messages apart from the host program's own.
  const MpiModule::Communicator shorts_;
  const MpiModule::Communicator heads_;
  const MpiModule::Communicator bulk_;
  std::vector<HostId> hosts_;
  absl::flat_hash_map<HostId, int> ranks_;

  // Messages on their way, and ranks with transfers. It is for the thread that
  // closes, and MPI may write to it after Settle has given up.
  std::array<int64_t, 2> unsettled_{};

  SpinLock mutex_;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  Request short_receive_ ABSL_GUARDED_BY(mutex_){};
  bool short_receive_posted_ ABSL_GUARDED_BY(mutex_) = false;
  std::array<char, kShortBytes> short_bytes_ ABSL_GUARDED_BY(mutex_);
  int64_t shorts_sent_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t shorts_received_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t last_offer_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<Sending> sending_ ABSL_GUARDED_BY(mutex_);
  std::list<Sending> spare_sending_ ABSL_GUARDED_BY(mutex_);
  std::list<Arriving> arriving_ ABSL_GUARDED_BY(mutex_);
  std::list<Arriving> spare_arriving_ ABSL_GUARDED_BY(mutex_);
  std::list<Filling> filling_ ABSL_GUARDED_BY(mutex_);
  // Transfers with lost ranks, which MPI can neither finish nor cancel.
  std::list<Sending> stuck_sending_ ABSL_GUARDED_BY(mutex_);
  std::list<Arriving> stuck_arriving_ ABSL_GUARDED_BY(mutex_);
  std::list<Filling> stuck_filling_ ABSL_GUARDED_BY(mutex_);
  std::vector<Peer> peers_ ABSL_GUARDED_BY(mutex_);  // By rank.
  std::chrono::nanoseconds next_tick_ ABSL_GUARDED_BY(mutex_){
      0};  // By CoarseNow.
  uint64_t ticks_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::pair<HostId, absl::Status>> unreported_losses_
      ABSL_GUARDED_BY(mutex_);
  std::map<std::pair<int, uint64_t>, std::vector<Tensor>> offered_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace troupe

#endif  // TROUPE_CLUSTER_MPI_MPI_TRANSPORT_H_
