#include "actors/client/clock_alignment.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <string>

#include "runtime/graph/ops/op_registry.h"

namespace troupe {
namespace {

// What may be added to a device's clock.
struct Offset {
  int64_t least = std::numeric_limits<int64_t>::min();
  int64_t most = std::numeric_limits<int64_t>::max();
};

// The receiver's offset must exceed the sender's by at least `lead`.
using Leads = std::map<std::pair<Offset*, Offset*>, int64_t>;

// Bellman-Ford. Afterwards all the `least` satisfy the leads, as do all the
// `most`, and so their midpoints too.
void Tighten(const Leads& leads, size_t devices) {
  bool changed = true;
  for (size_t round = 0; changed && round < devices; ++round) {
    changed = false;
    for (const auto& [ends, lead] : leads) {
      const auto [sender, receiver] = ends;
      changed |= receiver->least < sender->least + lead ||
                 sender->most > receiver->most - lead;
      receiver->least = std::max(receiver->least, sender->least + lead);
      sender->most = std::min(sender->most, receiver->most - lead);
    }
  }
}

}  // namespace

std::vector<std::pair<size_t, size_t>> MatchTransfers(
    const RunMetadata& metadata) {
  const std::vector<RunMetadata::NodeTiming>& nodes = metadata.nodes;
  // A transfer in a loop happens many times, which are taken to arrive in
  // order.
  std::map<std::string, std::deque<size_t>> sends;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (BuiltinTraits(nodes[i].op).role == NodeRole::kSend)
      sends[nodes[i].node].push_back(i);
  }
  std::vector<std::pair<size_t, size_t>> transfers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (BuiltinTraits(nodes[i].op).role != NodeRole::kRecv) continue;
    std::deque<size_t>& waiting = sends[nodes[i].node];
    if (waiting.empty()) continue;
    transfers.emplace_back(waiting.front(), i);
    waiting.pop_front();
  }
  return transfers;
}

void AlignClocks(int64_t start_ns, int64_t end_ns, RunMetadata& metadata) {
  std::map<std::string, Offset> offsets;
  bool agree = true;
  for (const RunMetadata::NodeTiming& node : metadata.nodes) {
    Offset& offset = offsets[node.device];
    offset.least = std::max(offset.least, start_ns - node.start_ns);
    offset.most =
        std::min(offset.most, end_ns - node.start_ns - node.duration_ns);
    agree &= offset.least <= 0 && offset.most >= 0;
  }
  Leads leads;
  for (const auto& [send, receive] : MatchTransfers(metadata)) {
    const RunMetadata::NodeTiming& sent = metadata.nodes[send];
    const RunMetadata::NodeTiming& received = metadata.nodes[receive];
    const int64_t lead = sent.start_ns - received.start_ns;
    int64_t& greatest =
        leads
            .try_emplace({&offsets[sent.device], &offsets[received.device]},
                         lead)
            .first->second;
    greatest = std::max(greatest, lead);
    agree &= lead <= 0;
  }
  if (agree) return;
  Tighten(leads, offsets.size());
  for (RunMetadata::NodeTiming& node : metadata.nodes) {
    const Offset& offset = offsets[node.device];
    node.start_ns += offset.least + (offset.most - offset.least) / 2;
  }
}

}  // namespace troupe
