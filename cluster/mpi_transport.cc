#include "cluster/mpi_transport.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <thread>

#include "actors/heartbeats.h"

namespace troupe {
namespace {

constexpr std::chrono::microseconds kBarrierNap{50};

bool Completed(MPI_Request& request) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

// Calls `post(address, size)` for each chunk. MPI counts in ints.
template <typename Post>
void ForEachChunk(Tensor& tensor, uint64_t chunk_bytes, const Post& post) {
  for (size_t offset = 0; offset < tensor.bytes(); offset += chunk_bytes) {
    post(tensor.raw() + offset, static_cast<int>(std::min<size_t>(
                                    chunk_bytes, tensor.bytes() - offset)));
  }
}

// Reuses a list's nodes, and with them their strings' memory.
template <typename T>
T& Recycle(std::list<T>& spare, std::list<T>& list) {
  if (spare.empty()) spare.emplace_back();
  list.splice(list.end(), spare, spare.begin());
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
  MPI_Comm_dup(communicator, &heads_);
  MPI_Comm_dup(communicator, &bulk_);
  MPI_Comm_set_errhandler(heads_, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_set_errhandler(bulk_, MPI_ERRORS_ARE_FATAL);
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
  MPI_Isend(sending.bytes.data(), static_cast<int>(sending.bytes.size()),
            MPI_BYTE, sending.rank, tag, heads_, &sending.request);
  if (Completed(sending.request))
    spare_sending_.splice(spare_sending_.begin(), sending_,
                          std::prev(sending_.end()));
}

void MpiTransport::Signal(int rank, Tag tag) {
  NewSending(rank);
  SendLast(tag);
}

void MpiTransport::Tick() {
  const bool beats = ++ticks_ % kTicksBetweenPings == 0;
  for (int rank = 0; rank < size(); ++rank) {
    Peer& peer = peers_[rank];
    if (!peer.watched || peer.lost) continue;
    if (++peer.silent_ticks >= kTicksUntilLost) {
      Signal(rank, kGoodbye);
      Lose(rank, WasSilentFor(failure_timeout_));
    } else if (beats) {
      Signal(rank, kHeartbeat);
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
  std::lock_guard lock(mutex_);
  Peer& peer = peers_[rank];
  if (closed_ || peer.lost) return;
  peer.watched = true;
  std::vector<Tensor> bulk =
      EncodeMessage(message, limits_.inline_bytes, NewSending(rank).bytes);
  if (bulk.empty()) return SendLast(kWhole);
  offered_[{rank, ++peer.offers_sent}] = std::move(bulk);
  SendLast(kOffer);
}

// Returns whether there was work, which a heartbeat is not.
bool MpiTransport::Probe() {
  int found = 0;
  MPI_Message handle = MPI_MESSAGE_NULL;
  MPI_Status status;
  do {
    MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, heads_, &found, &handle, &status);
    if (found == 0) return false;
    peers_[status.MPI_SOURCE].watched = true;
    peers_[status.MPI_SOURCE].silent_ticks = 0;
    if (status.MPI_TAG >= kHeartbeat)
      MPI_Mrecv(nullptr, 0, MPI_BYTE, &handle, MPI_STATUS_IGNORE);
  } while (status.MPI_TAG == kHeartbeat);
  Peer& peer = peers_[status.MPI_SOURCE];
  if (status.MPI_TAG == kGoodbye) {
    Lose(status.MPI_SOURCE, kGaveUp);
    return true;
  }
  if (status.MPI_TAG == kAnswer) {
    Answer answer{};
    MPI_Mrecv(&answer, sizeof(answer), MPI_BYTE, &handle, MPI_STATUS_IGNORE);
    TakeAnswer(status.MPI_SOURCE, answer);
    return true;
  }
  int size = 0;
  MPI_Get_count(&status, MPI_BYTE, &size);
  Arriving& head = Recycle(spare_arriving_, arriving_);
  head.bytes.resize(size);
  head.rank = status.MPI_SOURCE;
  head.offer = status.MPI_TAG == kOffer ? ++peer.offers_received : 0;
  MPI_Imrecv(head.bytes.data(), size, MPI_BYTE, &handle, &head.request);
  return true;
}

// The receiver posts its receives in the order of its answers, and MPI keeps
// that order, so chunks need no tags of their own.
void MpiTransport::TakeAnswer(int rank, const Answer& answer) {
  auto offer = offered_.extract({rank, answer.offer});
  if (offer.empty() || answer.chunk_bytes == 0) return;
  for (Tensor& tensor : offer.mapped()) {
    ForEachChunk(tensor, answer.chunk_bytes, [&](char* bytes, int size) {
      Sending& sending = NewSending(rank);
      sending.tensor = tensor;
      MPI_Isend(bytes, size, MPI_BYTE, rank, 0, bulk_, &sending.request);
    });
  }
}

void MpiTransport::TakeHead(const Arriving& head, Arrived& arrived) {
  if (peers_[head.rank].lost) return;
  std::optional<IncomingMessage> message =
      IncomingMessage::Decode(head.bytes, router_);
  const bool wants_bulk = message && !message->bulk().empty();
  const Answer answer = {head.offer,
                         wants_bulk ? static_cast<uint64_t>(std::clamp<int64_t>(
                                          limits_.mpi_chunk_bytes, 1, INT_MAX))
                                    : 0};
  if (wants_bulk) {
    Filling& filling = filling_.emplace_back(
        Filling{.message = *std::move(message), .rank = head.rank});
    for (Tensor& tensor : filling.message.bulk()) {
      ForEachChunk(tensor, answer.chunk_bytes, [&](char* bytes, int size) {
        MPI_Irecv(bytes, size, MPI_BYTE, head.rank, 0, bulk_,
                  &filling.requests.emplace_back());
      });
    }
  } else if (message) {
    arrived.push_back(*std::move(message));
  }
  if (head.offer == 0) return;
  NewSending(head.rank).bytes.assign(reinterpret_cast<const char*>(&answer),
                                     sizeof(answer));
  SendLast(kAnswer);
}

void MpiTransport::Collect(Arrived& arrived) {
  for (auto next = arriving_.begin(); next != arriving_.end();) {
    const auto head = next++;
    if (!Completed(head->request)) continue;
    TakeHead(*head, arrived);
    spare_arriving_.splice(spare_arriving_.begin(), arriving_, head);
  }
  for (auto next = sending_.begin(); next != sending_.end();) {
    const auto sending = next++;
    if (!Completed(sending->request)) continue;
    sending->tensor.Reset();
    spare_sending_.splice(spare_sending_.begin(), sending_, sending);
  }
  for (auto filling = filling_.begin(); filling != filling_.end();) {
    int done = 0;
    MPI_Testall(static_cast<int>(filling->requests.size()),
                filling->requests.data(), &done, MPI_STATUSES_IGNORE);
    if (done != 0) arrived.push_back(std::move(filling->message));
    filling = done != 0 ? filling_.erase(filling) : std::next(filling);
  }
}

bool MpiTransport::Poll() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock.owns_lock() || closed_) return false;
  const bool probed = Probe();
  if (const Clock::time_point now = Clock::now(); now >= next_tick_) {
    next_tick_ = now + failure_timeout_ / kTicksPerTimeout;
    Tick();
  }
  if (!probed && Idle() && unreported_losses_.empty()) return false;
  Arrived arrived;
  Collect(arrived);
  const auto losses = std::exchange(unreported_losses_, {});
  lock.unlock();  // A sink may send.
  for (IncomingMessage& message : arrived) std::move(message).Deliver();
  for (const auto& [host, reason] : losses) router_.LoseHost(host, reason);
  return true;
}

bool MpiTransport::Barrier(Clock::time_point deadline) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(bulk_, &request);
  while (!Completed(request)) {
    if (Clock::now() >= deadline) return false;
    if (!Poll()) std::this_thread::sleep_for(kBarrierNap);
  }
  return true;
}

bool MpiTransport::Close() {
  {
    std::lock_guard lock(mutex_);
    next_tick_ = kNoDeadline;
    if (std::any_of(peers_.begin(), peers_.end(),
                    [](const Peer& peer) { return peer.lost; }))
      return false;
  }
  const Clock::time_point deadline = Clock::now() + failure_timeout_;
  const auto drain = [&] {
    while (Poll() && Clock::now() < deadline) std::this_thread::yield();
  };
  drain();
  if (!Barrier(deadline)) return false;
  drain();
  std::lock_guard lock(mutex_);
  closed_ = true;
  MPI_Comm_free(&heads_);
  MPI_Comm_free(&bulk_);
  return true;
}

}  // namespace troupe
