#include "runtime/graph/gradients/gradients.h"

#include "runtime/graph/codec/import.h"
#include "runtime/graph/gradients/backward_pass.h"

namespace troupe {
namespace {

absl::StatusOr<std::string> GradientScope(
    const Graph& graph, const std::optional<std::string>& prefix) {
  if (!prefix) return UnusedScope(graph, "gradients");
  TROUPE_RETURN_IF_ERROR(CheckNodeName(*prefix));
  const std::string scope = *prefix + "/";
  for (const auto& node : graph.nodes()) {
    if (node->name == *prefix || node->name.starts_with(scope)) {
      return InvalidArgument("the prefix '", *prefix, "' is taken by ",
                             node->Describe(), "; choose another");
    }
  }
  return *prefix;
}

absl::Status CheckSeeds(const GradientRequest& request) {
  if (!request.seeds.empty() && request.seeds.size() != request.ys.size()) {
    return InvalidArgument("there are ", request.ys.size(),
                           " tensors to differentiate but ",
                           request.seeds.size(), " seeds");
  }
  for (size_t i = 0; i < request.ys.size(); ++i) {
    const DType dtype = request.ys[i].type().dtype;
    if (request.ys[i].node->schema == nullptr) {
      return Unimplemented("cannot differentiate ",
                           request.ys[i].node->Describe(),
                           ": Troupe does not know the op");
    }
    if (dtype == DType::kResource || dtype == DType::kVariant) {
      return InvalidArgument("cannot differentiate '", request.ys[i].name(),
                             "', which is a ", dtype, " and holds no numbers");
    }
    if (!request.seeds.empty() && request.seeds[i].type().dtype != dtype) {
      return InvalidArgument("the seed '", request.seeds[i].name(), "' is ",
                             request.seeds[i].type().dtype, ", but '",
                             request.ys[i].name(), "' is ", dtype);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckReached(const GradientRequest& request, int graph_size) {
  std::vector<bool> reached(graph_size);
  for (std::vector<Output> open = request.ys; !open.empty();) {
    const Node* node = open.back().node;
    open.pop_back();
    if (reached[node->id]) continue;
    reached[node->id] = true;
    open.insert(open.end(), node->inputs.begin(), node->inputs.end());
  }
  for (const Output& x : request.xs) {
    if (!reached[x.node->id]) {
      return InvalidArgument("there is no derivative by ", x.node->Describe(),
                             ": it is unreachable from the tensors to "
                             "differentiate");
    }
  }
  return absl::OkStatus();
}

absl::Status AddGradientNodes(Graph& graph, const GradientRequest& request,
                              const std::string& scope, AddedGradients& added) {
  int64_t budget = GradientBuilder::kMaxNodes;
  GradientBuilder build(graph, scope, budget);
  BackwardPass pass(build, /*depth=*/0,
                    std::ranges::any_of(request.ys, [](const Output& y) {
                      return IsInteger(y.type().dtype);
                    }));
  added.seeds = request.seeds;
  for (size_t i = added.seeds.size(); i < request.ys.size(); ++i) {
    added.seeds.push_back(build.Add({.name = scope + "/seed",
                                     .op = "OnesLike",
                                     .inputs = {request.ys[i]},
                                     .device = request.ys[i].node->device}));
  }
  TROUPE_RETURN_IF_ERROR(build.status());
  std::vector<Output>& results = added.gradients;
  TROUPE_ASSIGN_OR_RETURN(results,
                          pass.Run(request.ys, added.seeds, request.xs));
  // A callable that needs a gradient thus has the links that it relies on.
  const std::vector<Node*> links = pass.links_used();
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].node == nullptr) continue;
    results[i] =
        build.Add({.name = absl::StrCat(scope, "/", request.xs[i].node->name),
                   .op = "Identity",
                   .inputs = {results[i]},
                   .device = results[i].node->device,
                   .control_inputs = links});
  }
  return build.status();
}

}  // namespace

absl::StatusOr<AddedGradients> AddGradients(Graph& graph,
                                            const GradientRequest& request) {
  TROUPE_ASSIGN_OR_RETURN(const std::string scope,
                          GradientScope(graph, request.prefix));
  TROUPE_RETURN_IF_ERROR(CheckSeeds(request));
  if (request.must_reach)
    TROUPE_RETURN_IF_ERROR(CheckReached(request, graph.size()));
  AddedGradients added;
  TROUPE_RETURN_IF_ERROR(GrowOrRollBack(
      graph, [&] { return AddGradientNodes(graph, request, scope, added); }));
  return added;
}

}  // namespace troupe
