#include "cluster/mpi/mpi_transport.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <ctime>
#include <thread>

#include "actors/network/heartbeats.h"

namespace troupe {
namespace {

constexpr std::chrono::microseconds kCollectiveNap{50};

// A receiver that does not want such a tensor must still find room for it.
constexpr int64_t kMostUnaskedBytes = int64_t{16} << 20;

// Heads may be read out of order, so each has a tag for its tensor. MPI
// promises tags up to 32767, and 0 is for tensors that were asked for.
int UnaskedTag(uint64_t offer) { return static_cast<int>(1 + offer % 32767); }

bool Completed(absl::Span<MPI_Request> requests) {
  int done = 0;
  MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done,
              MPI_STATUSES_IGNORE);
  return done != 0;
}

// Calls `post(address, size)` for each chunk. MPI counts in ints.
template <typename Post>
void ForEachChunk(char* bytes, size_t size, uint64_t chunk_bytes,
                  const Post& post) {
  for (size_t offset = 0; offset < size; offset += chunk_bytes)
    post(bytes + offset,
         static_cast<int>(std::min<size_t>(chunk_bytes, size - offset)));
}

// Right to a few milliseconds, and several times cheaper than Clock.
std::chrono::nanoseconds CoarseNow() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) +
         std::chrono::nanoseconds(now.tv_nsec);
}

template <typename T>
T ReadAs(const char* bytes) {
  T value{};
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

// Reuses a list's nodes, and with them their strings' memory.
template <typename T>
T& Recycle(std::list<T>& spare, std::list<T>& list) {
  if (spare.empty()) spare.emplace_back();
  list.splice(list.end(), spare, spare.begin());
  list.back().requests.clear();
  return list.back();
}

template <typename T>
void MoveThoseOfRank(int rank, std::list<T>& from, std::list<T>& to) {
  for (auto next = from.begin(); next != from.end();) {
    if (const auto entry = next++; entry->rank == rank)
      to.splice(to.end(), from, entry);
  }
}

}  // namespace

MpiTransport::MpiTransport(MPI_Comm communicator, Router& router,
                           const TransferLimits& limits,
                           Clock::duration failure_timeout)
    : router_(router), limits_(limits), failure_timeout_(failure_timeout) {
  // Copies keep these messages apart from the host program's own.
  // MPI's state is undefined after an error, so no call returns one.
  for (MPI_Comm* copy : {&shorts_, &heads_, &bulk_}) {
    MPI_Comm_dup(communicator, copy);
    MPI_Comm_set_errhandler(*copy, MPI_ERRORS_ARE_FATAL);
  }
  MPI_Recv_init(short_bytes_.data(), kShortBytes, MPI_BYTE, MPI_ANY_SOURCE,
                MPI_ANY_TAG, shorts_, &short_receive_);
  int size = 0;
  MPI_Comm_size(heads_, &size);
  MPI_Comm_rank(heads_, &rank_);
  hosts_.resize(size);
  peers_.resize(size);
  const HostId host = router.host();
  MPI_Allgather(&host, 1, MPI_UINT64_T, hosts_.data(), 1, MPI_UINT64_T, heads_);
  for (int rank = 0; rank < size; ++rank) ranks_[hosts_[rank]] = rank;
  for (HostId other : hosts_) {
    if (other != host) router.AddRoute(other, this);
  }
}

MpiTransport::Sending& MpiTransport::NewSending(int rank) {
  Sending& sending = Recycle(spare_sending_, sending_);
  sending.bytes.clear();
  sending.rank = rank;
  return sending;
}

void MpiTransport::SendLast(Tag tag) {
  Sending& sending = sending_.back();
  ++shorts_sent_;
  MPI_Isend(sending.bytes.data(), static_cast<int>(sending.bytes.size()),
            MPI_BYTE, sending.rank, tag, shorts_,
            &sending.requests.emplace_back());
  if (Completed(absl::MakeSpan(sending.requests)))
    spare_sending_.splice(spare_sending_.begin(), sending_,
                          std::prev(sending_.end()));
}

template <typename T>
void MpiTransport::Signal(int rank, Tag tag, const T& content) {
  NewSending(rank).bytes.assign(reinterpret_cast<const char*>(&content),
                                sizeof(content));
  SendLast(tag);
}

void MpiTransport::Tick() {
  const bool beats = ++ticks_ % kTicksBetweenPings == 0;
  for (int rank = 0; rank < size(); ++rank) {
    Peer& peer = peers_[rank];
    if (!peer.watched || peer.lost) continue;
    if (++peer.silent_ticks >= kTicksUntilLost) {
      Signal(rank, kGoodbye, ticks_);
      Lose(rank, WasSilentFor(failure_timeout_));
    } else if (beats) {
      Signal(rank, kHeartbeat, ticks_);
    }
  }
}

void MpiTransport::Lose(int rank, const std::string& why) {
  if (std::exchange(peers_[rank].lost, true)) return;
  MoveThoseOfRank(rank, sending_, stuck_sending_);
  MoveThoseOfRank(rank, arriving_, stuck_arriving_);
  MoveThoseOfRank(rank, filling_, stuck_filling_);
  std::erase_if(offered_,
                [&](const auto& offer) { return offer.first.first == rank; });
  unreported_losses_.emplace_back(hosts_[rank], Unavailable(why));
}

void MpiTransport::Send(Message message) {
  const int rank = ranks_.at(HostOf(message.destination));
  const LockGuard lock(mutex_);
  Peer& peer = peers_[rank];
  if (closed_ || peer.lost) return;
  peer.watched = true;
  Sending& head = NewSending(rank);
  std::vector<Tensor> bulk =
      EncodeMessage(message, limits_.inline_bytes, head.bytes);
  if (bulk.empty() && head.bytes.size() <= kShortBytes) return SendLast(kWhole);
  Notice notice = {bulk.empty() ? 0 : ++last_offer_, head.bytes.size()};
  if (bulk.size() == 1 &&
      std::cmp_less_equal(bulk[0].bytes(), std::min(kMostUnaskedBytes,
                                                    limits_.mpi_chunk_bytes))) {
    notice.unasked_bytes = bulk[0].bytes();
    Sending& sending = NewSending(rank);
    sending.tensor = std::move(bulk[0]);
    MPI_Isend(sending.tensor.raw(), static_cast<int>(notice.unasked_bytes),
              MPI_BYTE, rank, UnaskedTag(notice.offer), bulk_,
              &sending.requests.emplace_back());
  } else if (!bulk.empty()) {
    offered_[{rank, notice.offer}] = std::move(bulk);
  }
  ForEachChunk(head.bytes.data(), head.bytes.size(), INT_MAX,
               [&](char* bytes, int size) {
                 MPI_Isend(bytes, size, MPI_BYTE, rank, 0, heads_,
                           &head.requests.emplace_back());
               });
  Signal(rank, kNotice, notice);
}

// Returns whether there was work, which a heartbeat is not. The receive is
// posted again only at the next call, which keeps that off a step's path.
bool MpiTransport::ReceiveShort(Arrived& arrived) {
  MPI_Status status;
  do {
    if (!std::exchange(short_receive_posted_, true)) MPI_Start(&short_receive_);
    int done = 0;
    MPI_Test(&short_receive_, &done, &status);
    if (done == 0) return false;
    short_receive_posted_ = false;
    ++shorts_received_;
    peers_[status.MPI_SOURCE].watched = true;
    peers_[status.MPI_SOURCE].silent_ticks = 0;
  } while (status.MPI_TAG == kHeartbeat || peers_[status.MPI_SOURCE].lost);
  const int rank = status.MPI_SOURCE;
  if (status.MPI_TAG == kWhole) {
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    TakeHead(rank, {}, {short_bytes_.data(), static_cast<size_t>(size)},
             arrived);
  } else if (status.MPI_TAG == kNotice) {
    TakeNotice(rank, ReadAs<Notice>(short_bytes_.data()));
  } else if (status.MPI_TAG == kAnswer) {
    TakeAnswer(rank, ReadAs<Answer>(short_bytes_.data()));
  } else {
    Lose(rank, kGaveUp);
  }
  return true;
}

// MPI keeps the order of a rank's notices and of its heads, so they match.
void MpiTransport::TakeNotice(int rank, const Notice& notice) {
  Arriving& head = Recycle(spare_arriving_, arriving_);
  head.bytes.resize(notice.head_bytes);
  head.rank = rank;
  head.notice = notice;
  ForEachChunk(head.bytes.data(), head.bytes.size(), INT_MAX,
               [&](char* bytes, int size) {
                 MPI_Irecv(bytes, size, MPI_BYTE, rank, 0, heads_,
                           &head.requests.emplace_back());
               });
}

// The receiver posts its receives in the order of its answers, and MPI keeps
// that order, so chunks need no tags of their own.
void MpiTransport::TakeAnswer(int rank, const Answer& answer) {
  auto offer = offered_.extract({rank, answer.offer});
  if (offer.empty() || answer.chunk_bytes == 0) return;
  for (Tensor& tensor : offer.mapped()) {
    Sending& sending = NewSending(rank);
    sending.tensor = tensor;
    ForEachChunk(tensor.raw(), tensor.bytes(), answer.chunk_bytes,
                 [&](char* bytes, int size) {
                   MPI_Isend(bytes, size, MPI_BYTE, rank, 0, bulk_,
                             &sending.requests.emplace_back());
                 });
  }
}

void MpiTransport::TakeHead(int rank, const Notice& notice,
                            absl::string_view head, Arrived& arrived) {
  std::optional<IncomingMessage> message =
      IncomingMessage::Decode(head, router_);
  if (message && message->bulk().empty())
    arrived.push_back(*std::exchange(message, std::nullopt));
  if (notice.offer == 0) return;
  if (!message && notice.unasked_bytes == 0)
    return Signal(rank, kAnswer, Answer{notice.offer, 0});
  Filling& filling = filling_.emplace_back(
      Filling{.message = std::move(message), .rank = rank});
  const auto receive = [&](char* bytes, int size) {
    MPI_Irecv(bytes, size, MPI_BYTE, rank,
              notice.unasked_bytes > 0 ? UnaskedTag(notice.offer) : 0, bulk_,
              &filling.requests.emplace_back());
  };
  if (!filling.message) {
    filling.discarded.resize(notice.unasked_bytes);
    return receive(filling.discarded.data(),
                   static_cast<int>(notice.unasked_bytes));
  }
  const uint64_t chunk_bytes =
      notice.unasked_bytes > 0
          ? notice.unasked_bytes
          : std::clamp<int64_t>(limits_.mpi_chunk_bytes, 1, INT_MAX);
  for (Tensor& tensor : filling.message->bulk())
    ForEachChunk(tensor.raw(), tensor.bytes(), chunk_bytes, receive);
  if (notice.unasked_bytes == 0)
    Signal(rank, kAnswer, Answer{notice.offer, chunk_bytes});
}

void MpiTransport::Collect(Arrived& arrived) {
  for (auto next = arriving_.begin(); next != arriving_.end();) {
    const auto head = next++;
    if (!Completed(absl::MakeSpan(head->requests))) continue;
    TakeHead(head->rank, head->notice, head->bytes, arrived);
    spare_arriving_.splice(spare_arriving_.begin(), arriving_, head);
  }
  for (auto next = sending_.begin(); next != sending_.end();) {
    const auto sending = next++;
    if (!Completed(absl::MakeSpan(sending->requests))) continue;
    sending->tensor.Reset();
    spare_sending_.splice(spare_sending_.begin(), sending_, sending);
  }
  for (auto filling = filling_.begin(); filling != filling_.end();) {
    const bool done = Completed(absl::MakeSpan(filling->requests));
    if (done && filling->message)
      arrived.push_back(*std::move(filling->message));
    filling = done ? filling_.erase(filling) : std::next(filling);
  }
}

bool MpiTransport::Poll() {
  if (!mutex_.try_lock()) return false;
  if (closed_) {
    mutex_.unlock();
    return false;
  }
  Arrived arrived;
  const bool received = ReceiveShort(arrived);
  if (const std::chrono::nanoseconds now = CoarseNow(); now >= next_tick_) {
    next_tick_ = now + failure_timeout_ / kTicksPerTimeout;
    Tick();
  }
  if (!received && Idle() && unreported_losses_.empty()) {
    mutex_.unlock();
    return false;
  }
  Collect(arrived);
  const auto losses = std::exchange(unreported_losses_, {});
  mutex_.unlock();  // A sink may send.
  for (IncomingMessage& message : arrived) std::move(message).Deliver();
  for (const auto& [host, reason] : losses) router_.LoseHost(host, reason);
  return true;
}

bool MpiTransport::Await(MPI_Request request, Clock::time_point deadline) {
  while (!Completed({&request, 1})) {
    if (Clock::now() >= deadline) return false;
    if (!Poll()) std::this_thread::sleep_for(kCollectiveNap);
  }
  return true;
}

bool MpiTransport::Barrier(Clock::time_point deadline) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(bulk_, &request);
  return Await(request, deadline);
}

// A barrier does not flush messages, and one that arrives after its
// communicator is freed may be taken for the next communicator's. So the ranks
// count until all that was sent has been received.
bool MpiTransport::Settle(Clock::time_point deadline) {
  do {
    Poll();
    MPI_Request request = MPI_REQUEST_NULL;
    {
      const LockGuard lock(mutex_);
      unsettled_ = {shorts_sent_ - shorts_received_, Idle() ? 0 : 1};
      MPI_Iallreduce(MPI_IN_PLACE, unsettled_.data(), 2, MPI_INT64_T, MPI_SUM,
                     bulk_, &request);
    }
    if (!Await(request, deadline)) return false;
    if (unsettled_[0] == 0 && unsettled_[1] == 0) return true;
  } while (Clock::now() < deadline);
  return false;
}

bool MpiTransport::Close() {
  {
    const LockGuard lock(mutex_);
    next_tick_ = std::chrono::nanoseconds::max();
    if (std::any_of(peers_.begin(), peers_.end(),
                    [](const Peer& peer) { return peer.lost; }))
      return false;
  }
  if (!Settle(Clock::now() + failure_timeout_)) return false;
  const LockGuard lock(mutex_);
  closed_ = true;
  if (short_receive_posted_) {
    MPI_Cancel(&short_receive_);
    MPI_Wait(&short_receive_, MPI_STATUS_IGNORE);
  }
  MPI_Request_free(&short_receive_);
  for (MPI_Comm* copy : {&shorts_, &heads_, &bulk_}) MPI_Comm_free(copy);
  return true;
}

}  // namespace troupe
