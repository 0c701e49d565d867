// The part of SessionGraph that adds gradients.
#include <utility>

#include "partition/session_graph.h"
#include "proto/control.pb.h"
#include "runtime/graph/codec/import.h"
#include "runtime/graph/gradients/gradients.h"

namespace troupe {
namespace {

// A new node is placed with the forward node that it belongs to. The name of an
// accelerator says CPU, which as a request would keep the node off it.
void AskForAnyType(Node& node, const DeviceSet& devices) {
  const std::optional<int> index = devices.IndexOf(node.device);
  if (!index || !devices[*index].is_accelerator) return;
  DeviceName name = devices.parsed(*index);
  name.type.reset();
  node.device = name.ToString();
}

}  // namespace

absl::StatusOr<std::vector<Output>> SessionGraph::FindAll(
    const google::protobuf::RepeatedPtrField<std::string>& tensors,
    absl::string_view purpose) const {
  std::vector<Output> found;
  for (const std::string& tensor : tensors) {
    TROUPE_ASSIGN_OR_RETURN(found.emplace_back(), Find(tensor, purpose));
  }
  return found;
}

absl::StatusOr<pb::AddGradientsReply> SessionGraph::AddGradients(
    const pb::AddGradientsRequest& request) {
  const LockGuard lock(mutex_);
  Unpack();
  GradientRequest wanted;
  TROUPE_ASSIGN_OR_RETURN(wanted.ys, FindAll(request.y(), "differentiate"));
  TROUPE_ASSIGN_OR_RETURN(wanted.xs, FindAll(request.x(), "differentiate by"));
  TROUPE_ASSIGN_OR_RETURN(wanted.seeds, FindAll(request.seed(), "seed with"));
  if (!request.prefix().empty()) wanted.prefix = request.prefix();
  std::vector<std::string> names(request.x().begin(), request.x().end());
  for (const auto& node : graph_.nodes()) {
    if (request.x().empty() && node->traits().holds == Holds::kVariable &&
        !IsInteger(node->attrs.Type("dtype"))) {
      wanted.xs.push_back({node.get(), 0});
      names.push_back(node->name);
    }
  }
  const int first_id = graph_.size();
  AddedGradients added;
  TROUPE_RETURN_IF_ERROR(GrowOrRollBack(graph_, [&]() -> absl::Status {
    mutex_.AssertHeld();
    TROUPE_ASSIGN_OR_RETURN(added, troupe::AddGradients(graph_, wanted));
    for (int id = first_id; id < graph_.size(); ++id)
      AskForAnyType(*graph_.node(id), devices_);
    return InlineAndPlace(first_id, /*must_fit=*/false);
  }));
  pb::AddGradientsReply reply;
  for (size_t i = 0; i < names.size(); ++i) {
    if (added.gradients[i].node == nullptr) continue;
    reply.add_x(names[i]);
    reply.add_gradient(added.gradients[i].name());
  }
  for (const Output& seed : added.seeds) reply.add_seed(seed.name());
  return reply;
}

}  // namespace troupe
