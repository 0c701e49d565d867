#include "partition/rewrite/prune_rewrite.h"

#include "absl/container/flat_hash_set.h"
#include "runtime/core/near_names.h"
#include "runtime/graph/tensor_name.h"
#include "runtime/graph/traversal.h"

namespace troupe {
namespace {

absl::StatusOr<Node*> AddEndpointNode(Graph& graph, const PruneRewrite& rewrite,
                                      const Output& tensor, NodeSpec spec,
                                      const char* type_attr) {
  spec.name = graph.UniqueName(
      absl::StrCat(spec.op, "/", tensor.node->name, "_", tensor.index));
  spec.device = rewrite.device().name;
  spec.attrs.Set(type_attr, AttrValue::Type(tensor.type().dtype));
  return graph.AddNode(std::move(spec));
}

Attributes IndexAttribute(int index) {
  Attributes attrs;
  attrs.Set("index", AttrValue::Int(index));
  return attrs;
}

absl::StatusOr<Node*> FindNode(const Graph& graph, const std::string& name,
                               absl::string_view purpose) {
  const absl::string_view node_name = TensorName::Parse(name).node;
  if (Node* node = graph.Find(node_name)) return node;
  std::vector<absl::string_view> names;
  for (const auto& node : graph.nodes()) names.emplace_back(node->name);
  return NotFound("the ", purpose, " '", name, "' is not in the graph",
                  SuggestNames(node_name, names));
}

struct Endpoints {
  std::vector<Output> feeds;
  std::vector<Output> fetches;
  std::vector<Node*> targets;
};

absl::StatusOr<Endpoints> FindEndpoints(
    const Graph& graph, const PruneRewrites& feeds,
    const PruneRewrites& fetches, const std::vector<std::string>& targets) {
  if (fetches.empty() && targets.empty())
    return InvalidArgument(
        "nothing would run: give at least one fetch or target");
  Endpoints found;
  absl::flat_hash_set<Output> fed;
  for (const auto& feed : feeds) {
    TROUPE_ASSIGN_OR_RETURN(found.feeds.emplace_back(),
                            FindTensor(graph, feed->endpoint_name(), "feed"));
    if (!fed.insert(found.feeds.back()).second)
      return InvalidArgument("'", found.feeds.back().name(), "' is fed twice");
  }
  for (const auto& fetch : fetches) {
    TROUPE_ASSIGN_OR_RETURN(found.fetches.emplace_back(),
                            FindTensor(graph, fetch->endpoint_name(), "fetch"));
    if (fed.contains(found.fetches.back())) {
      return InvalidArgument("'", found.fetches.back().name(),
                             "' is both fed and fetched");
    }
  }
  for (const std::string& target : targets) {
    TROUPE_ASSIGN_OR_RETURN(found.targets.emplace_back(),
                            FindTarget(graph, target));
  }
  return found;
}

// Feeding is how a graph gets past an op that Troupe lacks, such as an input
// pipeline. The type of its output is then known only to its consumers.
void TypeUnknownOutputs(const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    for (size_t i = 0; i < node->input_types.size(); ++i) {
      const Output& input = node->inputs[i];
      if (input.node->schema == nullptr)
        input.node->output_types[input.index].dtype =
            node->input_types[i].dtype;
    }
  }
}

void RedirectToFeeds(const absl::flat_hash_map<Output, Node*>& feed_of,
                     Node& node) {
  for (Output& input : node.inputs) {
    const auto feed = feed_of.find(input);
    if (feed != feed_of.end()) input = {feed->second, 0};
  }
  for (Node*& source : node.control_inputs) {
    const auto feed =
        IsPlaceholder(*source) ? feed_of.find({source, 0}) : feed_of.end();
    if (feed != feed_of.end()) source = feed->second;
  }
}

}  // namespace

absl::StatusOr<Node*> ArgFeedRewrite::AddNode(Graph& graph, Output tensor) {
  return AddEndpointNode(graph, *this, tensor,
                         {.op = "_Arg", .attrs = IndexAttribute(index_)}, "T");
}

absl::StatusOr<Node*> RecvFeedRewrite::AddNode(Graph& graph, Output tensor) {
  return AddEndpointNode(
      graph, *this, tensor,
      {.op = "_Recv",
       .attrs = TransferAttributes(endpoint_name(), device(), device(), true)},
      "tensor_type");
}

absl::StatusOr<Node*> RetvalFetchRewrite::AddNode(Graph& graph, Output tensor) {
  return AddEndpointNode(
      graph, *this, tensor,
      {.op = "_Retval", .inputs = {tensor}, .attrs = IndexAttribute(index_)},
      "T");
}

absl::StatusOr<Node*> SendFetchRewrite::AddNode(Graph& graph, Output tensor) {
  return AddEndpointNode(
      graph, *this, tensor,
      {.op = "_Send",
       .inputs = {tensor},
       .attrs = TransferAttributes(endpoint_name(), device(), device(), true)},
      "T");
}

Attributes TransferAttributes(const std::string& tensor_name,
                              const DeviceInfo& sender,
                              const DeviceInfo& receiver,
                              bool client_terminated) {
  Attributes attrs;
  attrs.Set("client_terminated", AttrValue::Bool(client_terminated));
  attrs.Set("recv_device", AttrValue::String(receiver.name));
  attrs.Set("send_device", AttrValue::String(sender.name));
  attrs.Set("send_device_incarnation",
            AttrValue::Int(static_cast<int64_t>(sender.incarnation)));
  attrs.Set("tensor_name", AttrValue::String(tensor_name));
  return attrs;
}

absl::StatusOr<Output> FindTensor(const Graph& graph, const std::string& name,
                                  absl::string_view purpose) {
  TROUPE_ASSIGN_OR_RETURN(Node * node, FindNode(graph, name, purpose));
  const int index = TensorName::Parse(name).index;
  if (index == TensorName::kControl ||
      (node->schema != nullptr && node->output_types.empty())) {
    return InvalidArgument(
        "cannot ", purpose, " '", name,
        "', which has no output; to run it, make it a target");
  }
  absl::StatusOr<Output> output = OutputOf(node, index);
  if (!output.ok())
    return Annotate(output.status(),
                    absl::StrCat("cannot ", purpose, " '", name, "'"));
  return output;
}

absl::StatusOr<Node*> FindTarget(const Graph& graph, const std::string& name) {
  return FindNode(graph, name, "target");
}

absl::StatusOr<RewriteMetadata> RewriteGraphForExecution(
    Graph& graph, const PruneRewrites& feeds, const PruneRewrites& fetches,
    const std::vector<std::string>& targets) {
  TROUPE_ASSIGN_OR_RETURN(Endpoints found,
                          FindEndpoints(graph, feeds, fetches, targets));
  TypeUnknownOutputs(graph);
  RewriteMetadata metadata;
  const int original_size = graph.size();
  absl::flat_hash_map<Output, Node*> feed_of;
  for (size_t i = 0; i < feeds.size(); ++i) {
    TROUPE_ASSIGN_OR_RETURN(Node * node,
                            feeds[i]->AddNode(graph, found.feeds[i]));
    if (node->output_types.empty())
      return InvalidArgument("the node that feeds '", found.feeds[i].name(),
                             "' has no output");
    feed_of[found.feeds[i]] = node;
    metadata.feed_nodes.push_back(node);
    metadata.feed_types.push_back(node->output_types[0].dtype);
  }
  for (int id = 0; id < original_size; ++id)
    RedirectToFeeds(feed_of, *graph.node(id));
  std::vector<Node*> roots = std::move(found.targets);
  std::erase_if(roots, [&](Node* target) {
    return IsPlaceholder(*target) && feed_of.contains({target, 0});
  });
  for (size_t i = 0; i < fetches.size(); ++i) {
    TROUPE_ASSIGN_OR_RETURN(roots.emplace_back(),
                            fetches[i]->AddNode(graph, found.fetches[i]));
    metadata.fetch_nodes.push_back(roots.back());
    metadata.fetch_types.push_back(found.fetches[i].type().dtype);
  }
  const std::vector<bool> needed = ReachableFrom(graph, roots);
  for (Node*& node : metadata.feed_nodes) {
    if (!needed[node->id]) node = nullptr;
  }
  graph.Retain(needed);
  // A fed value cannot stand in for a reference.
  for (const auto& node : graph.nodes())
    TROUPE_RETURN_IF_ERROR(CheckInputs(*node));
  return metadata;
}

absl::StatusOr<RewriteMetadata> RewriteGraphForExecution(
    Graph& graph, const std::vector<std::string>& feeds,
    const std::vector<std::string>& fetches,
    const std::vector<std::string>& targets, const DeviceInfo& device,
    bool use_function_convention) {
  PruneRewrites feed_rewrites;
  for (const std::string& name : feeds) {
    const int index = static_cast<int>(feed_rewrites.size());
    if (use_function_convention) {
      feed_rewrites.push_back(
          std::make_unique<ArgFeedRewrite>(name, device, index));
    } else {
      feed_rewrites.push_back(std::make_unique<RecvFeedRewrite>(name, device));
    }
  }
  PruneRewrites fetch_rewrites;
  for (const std::string& name : fetches) {
    const int index = static_cast<int>(fetch_rewrites.size());
    if (use_function_convention) {
      fetch_rewrites.push_back(
          std::make_unique<RetvalFetchRewrite>(name, device, index));
    } else {
      fetch_rewrites.push_back(
          std::make_unique<SendFetchRewrite>(name, device));
    }
  }
  return RewriteGraphForExecution(graph, feed_rewrites, fetch_rewrites,
                                  targets);
}

}  // namespace troupe
