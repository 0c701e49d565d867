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

MpiTransport::MpiTransport(const MpiRanks& ranks, Router& router,
                           const TransferLimits& limits,
                           Clock::duration failure_timeout)
    : mpi_(ranks.mpi()),
      router_(router),
      limits_(limits),
      failure_timeout_(failure_timeout),
      shorts_(mpi_.Duplicate(ranks.communicator())),
      heads_(mpi_.Duplicate(ranks.communicator())),
      bulk_(mpi_.Duplicate(ranks.communicator())),
      hosts_(mpi_.Size(heads_)),
      peers_(hosts_.size()) {
  short_receive_ = mpi_.NewListener(short_bytes_.data(), kShortBytes, shorts_);
  const HostId host = router.host();
  mpi_.GatherAll(&host, sizeof(host), hosts_.data(), heads_);
  for (int rank = 0; rank < size(); ++rank) ranks_[hosts_[rank]] = rank;
  for (HostId other : hosts_) {
    if (other != host) router.AddRoute(other, this);
  }
}

bool MpiTransport::Completed(std::vector<Request>& requests) const {
  while (!requests.empty() && mpi_.IsDone(requests.back())) requests.pop_back();
  return requests.empty();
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
  sending.requests.push_back(mpi_.StartSend(
      sending.bytes.data(), static_cast<int>(sending.bytes.size()),
      sending.rank, tag, shorts_));
  if (Completed(sending.requests))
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
    sending.requests.push_back(mpi_.StartSend(
        sending.tensor.raw(), static_cast<int>(notice.unasked_bytes), rank,
        UnaskedTag(notice.offer), bulk_));
  } else if (!bulk.empty()) {
    offered_[{rank, notice.offer}] = std::move(bulk);
  }
  ForEachChunk(
      head.bytes.data(), head.bytes.size(), INT_MAX,
      [&](char* bytes, int size) {
        head.requests.push_back(mpi_.StartSend(bytes, size, rank, 0, heads_));
      });
  Signal(rank, kNotice, notice);
}

// Returns whether there was work, which a heartbeat is not. The receive is
// posted again only at the next call, which keeps that off a step's path.
bool MpiTransport::ReceiveShort(Arrived& arrived) {
  MpiModule::Envelope heard;
  do {
    if (!std::exchange(short_receive_posted_, true)) mpi_.Post(short_receive_);
    if (!mpi_.HasHeard(short_receive_, heard)) return false;
    short_receive_posted_ = false;
    ++shorts_received_;
    peers_[heard.rank].watched = true;
    peers_[heard.rank].silent_ticks = 0;
  } while (heard.tag == kHeartbeat || peers_[heard.rank].lost);
  const int rank = heard.rank;
  if (heard.tag == kWhole) {
    TakeHead(rank, {}, {short_bytes_.data(), static_cast<size_t>(heard.bytes)},
             arrived);
  } else if (heard.tag == kNotice) {
    TakeNotice(rank, ReadAs<Notice>(short_bytes_.data()));
  } else if (heard.tag == kAnswer) {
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
                 head.requests.push_back(
                     mpi_.StartReceive(bytes, size, rank, 0, heads_));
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
                   sending.requests.push_back(
                       mpi_.StartSend(bytes, size, rank, 0, bulk_));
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
    filling.requests.push_back(mpi_.StartReceive(
        bytes, size, rank,
        notice.unasked_bytes > 0 ? UnaskedTag(notice.offer) : 0, bulk_));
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
    if (!Completed(head->requests)) continue;
    TakeHead(head->rank, head->notice, head->bytes, arrived);
    spare_arriving_.splice(spare_arriving_.begin(), arriving_, head);
  }
  for (auto next = sending_.begin(); next != sending_.end();) {
    const auto sending = next++;
    if (!Completed(sending->requests)) continue;
    sending->tensor.Reset();
    spare_sending_.splice(spare_sending_.begin(), sending_, sending);
  }
  for (auto filling = filling_.begin(); filling != filling_.end();) {
    const bool done = Completed(filling->requests);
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

bool MpiTransport::Await(Request request, Clock::time_point deadline) {
  while (!mpi_.IsDone(request)) {
    if (Clock::now() >= deadline) return false;
    if (!Poll()) std::this_thread::sleep_for(kCollectiveNap);
  }
  return true;
}

bool MpiTransport::Barrier(Clock::time_point deadline) {
  return Await(mpi_.StartBarrier(bulk_), deadline);
}

// A barrier does not flush messages, and one that arrives after its
// communicator is freed may be taken for the next communicator's. So the ranks
// count until all that was sent has been received.
bool MpiTransport::Settle(Clock::time_point deadline) {
  do {
    Poll();
    Request request{};
    {
      const LockGuard lock(mutex_);
      unsettled_ = {shorts_sent_ - shorts_received_, Idle() ? 0 : 1};
      request = mpi_.StartSum(unsettled_.data(), 2, bulk_);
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
  mpi_.FreeListener(short_receive_, short_receive_posted_);
  for (const MpiModule::Communicator copy : {shorts_, heads_, bulk_})
    mpi_.Free(copy);
  return true;
}

}  // namespace troupe
